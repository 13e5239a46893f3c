"""Maximum input sizes. Larger inputs are rejected; every limit is well above the size of real files."""

EMBEDDING_DIM = 16_384
VECTOR_LINE_BYTES = 1 << 20
VECTOR_UNPACKED_BYTES = 32 << 30
COMPRESSION_RATIO = 30  # real vector files compress about threefold with gzip or zip
TABLE_BYTES = 1 << 30
TABLE_CELLS = 50_000_000
SPARSE_TABLE_CELLS = 5_000_000  # a larger table must have one non-empty cell per `CELLS_PER_FILLED_CELL`
CELLS_PER_FILLED_CELL = 20
JSON_DEPTH = 32
WORD_CHARACTERS = 2_048  # the longest token of GloVe's Common Crawl tables is truncated at 1,000
CONFIG_BYTES = 16 << 20
CAPTION_WORDS = 512
IMAGE_PIXELS = 250_000_000
COMPOSED_WORD_CHARACTERS = 100
ALL_PAIRS_WORDS = 2_000  # two million pairs
UPLOAD_BYTES = 50 << 20  # in the explorer
CLUSTERED_WORDS = 20_000
