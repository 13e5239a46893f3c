// Show the progress of indexing, and reload the page when it has ended.
const bar = document.querySelector("progress");
const output = document.querySelector("output");

async function pollProgress() {
  try {
    const { is_indexing, finished, total } = await (await fetch(bar.dataset.url)).json();
    if (!is_indexing) return location.reload();
    if (total) {
      Object.assign(bar, { max: total, value: finished });
      output.value = `${finished.toLocaleString("en")} of ${total.toLocaleString("en")}`;
    }
  } catch {
    output.value = "The server does not answer. Start it again, and it continues where it stopped.";
  }
  setTimeout(pollProgress, 500);
}

pollProgress();
