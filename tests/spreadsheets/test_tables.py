"""Tables from text editors, R and spreadsheets are parsed correctly, or rejected with a line number."""

import openpyxl
import pytest

from interlingual_grounding import InputError
from interlingual_grounding.spreadsheets import read_norms, read_words
from interlingual_grounding.spreadsheets.word_lists import read_categories, read_dictionary, read_pairs


@pytest.fixture
def write_file(tmp_path):
    """Write a file in which ⏎ is a line feed and ⇥ is a tab."""

    def write_text(text, name="list.csv"):
        (tmp_path / name).write_bytes(text.replace("⏎", "\n").replace("⇥", "\t").encode())
        return tmp_path / name

    return write_text


def read_word_column(path, columns=(), **options):
    table, [column] = read_words(path, 1, columns, **options)
    return table.get_column_texts(column)


@pytest.mark.parametrize(
    "text",
    [
        "Stimuli⏎item,word⏎1,dog⏎2,cat",
        "Words;;⏎Target;;⏎;;⏎Nr;Wort;Liste⏎1;dog;a⏎2;cat;b",
        "Study 1, list A⏎item,word⏎1,dog⏎2,cat",
        "# Exported: today⏎# Source: lab⏎word,n⏎dog,1⏎cat,2",
        "My stimuli⏎⏎word⏎dog⏎cat",
        '"word"⇥"freq"⏎"1"⇥"dog"⇥12⏎"2"⇥"cat"⇥7',
        '"freq" "word"⏎"1" 12 "dog"⏎"2" 7 "cat"',
        "word⇥freq⏎1⇥dog⇥12⏎2⇥cat⇥7",
        '"","word"⏎"1","dog"⏎"2","cat"',
        'word,note⏎dog,"pet; loyal"⏎cat,"pet; proud"',
        "word,note⏎dog,pet; loyal⏎cat,pet; proud",
        "word;note⏎dog;pet, loyal, big⏎cat;pet, proud",
        'note,word⏎"two⏎lines",dog⏎x,cat',
        "word,note⏎dog⏎cat",
        "```csv⏎word⏎dog⏎cat⏎```",
        "word,n⏎dog,1,⏎cat,2,",
        "word,2019,2020⏎dog,1,2⏎cat,3,4",
    ],
)
def test_word_column_is_detected(write_file, text):
    assert read_word_column(write_file(text)) == ["dog", "cat"]


@pytest.mark.parametrize(
    "text",
    ['word,note⏎dog,"pet; loyal"⏎cat,"pet; proud"', 'dog,"a;b"⏎cat,"c;d"', "dog;1,5⏎cat;2,5", "Nomen,Zahl⏎dog,1⏎cat,2"],
)
def test_column_is_selected_by_position(write_file, text):
    assert read_word_column(write_file(text), ["1"]) == ["dog", "cat"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ice cream⏎hot dog⏎target⏎cat", "line 3.*`header=False`"),
        ("My stimuli⏎Wort⏎Hund", "line 2.*`header=True`"),
        ("item,note,word⏎1,big, brown,dog", "line 2: 4 cells"),
        ("item,note,word,⏎1,small,cat,⏎2,big, brown,dog,", "line 3: 5 cells"),
        ("item,note,word,x⏎1,a,cat,⏎2,big, brown,dog,⏎3,b,cow,", "line 3: 5 cells"),
        ("item⇥word⏎1⇥dog⇥pet", "line 2: 3 cells"),
        ("dog;pet, loyal⏎cat;pet, proud", "sep=;"),
        ("item,freq⏎1,12.5⏎2,3.25", "`columns`"),
        ("Stimuli, list A⏎item,word⏎1,dog⏎2,cat⏎3,cow", "`columns`"),
    ],
)
def test_ambiguous_or_malformed_table_is_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_word_column(write_file(text))


@pytest.mark.parametrize("text", ["1,dog⏎2,cat", "word,count⏎dog,12⏎cat,7"])
def test_numeric_column_is_rejected_as_word_column(write_file, text):
    with pytest.raises(InputError, match="`columns`"):
        read_words(write_file(text), 2)


def test_header_argument_resolves_ambiguity(write_file):
    path = write_file("ice cream⏎hot dog⏎target⏎cat")
    assert (len(read_word_column(path, header=False)), read_word_column(path, header=True)) == (4, ["cat"])


def test_sep_directive_sets_delimiter(write_file):
    assert read_word_column(write_file("sep=;⏎dog;pet, loyal⏎cat;pet, proud"), ["1"]) == ["dog", "cat"]


@pytest.mark.parametrize("words", [["the", '"', "dog"], ['"', "dog", '"'], ['"tis', "dog", 'said"']])
@pytest.mark.parametrize("name", ["list.tsv", "list.csv"])
def test_quotation_mark_in_frequency_list_is_a_word(write_file, words, name):
    assert read_word_column(write_file("word⇥count⏎" + "".join(f"{word}⇥5⏎" for word in words), name)) == words


@pytest.fixture
def workbook_path(tmp_path):
    """A workbook with a sheet of pairs that contains error cells, and a sheet of notes."""
    workbook = openpyxl.Workbook()
    for row in (["word1", "word2", "score"], ["dog", "cat", "#N/A"], ["car", "bus", 8], ["a", "b", "#DIV/0!"]):
        workbook.active.append(row)
    workbook.create_sheet("notes").append(["Read me"])
    workbook.save(tmp_path / "pairs.xlsx")
    return tmp_path / "pairs.xlsx"


def test_error_cells_are_preserved(workbook_path):
    assert read_words(workbook_path, 2, sheet="Sheet")[0].get_column_texts(2) == ["#N/A", "8", "#DIV/0!"]


def test_error_cells_are_missing_ratings(workbook_path):
    assert read_pairs(workbook_path, sheet="Sheet") == [("car", "bus", 8)]


def test_only_sheet_with_recognized_header_is_selected(workbook_path):
    assert read_pairs(workbook_path) == [("car", "bus", 8)]


def test_several_sheets_with_recognized_header_are_rejected(workbook_path):
    workbook = openpyxl.load_workbook(workbook_path)
    workbook.copy_worksheet(workbook.active)
    workbook.save(workbook_path)
    with pytest.raises(InputError, match=r"Sheet, notes.*`sheet`"):
        read_pairs(workbook_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog,cat,NA⏎car,bus,⏎sun,moon,3⏎sea,sky,1.5", "with no header. Left out 2 without a rating."),
        ("sun;moon;3⏎dog;cat;n/a⏎sea;sky;1,5⏎car;bus;-", "Left out 2 without a rating."),
        ("My ratings⏎A,B,Urteil⏎sun,moon,3⏎sea,sky,1.5", "columns A, B, Urteil. Left out 1 as a title."),
        ("id,word1,word2,Urteil⏎1,sun,moon,3⏎2,sea,sky,1.5⏎Total,,,4.5", "Left out 1 of totals."),
        ("# A set⏎# Word 1⇥Word 2⇥Human (mean)⏎sun⇥moon⇥3⏎sea⇥sky⇥1.5", "took 2 rows"),
        ("# from my own study⏎sun moon 3⏎sea sky 1,5", "Left out 1 as a title."),
    ],
)
def test_read_pairs_logs_skipped_rows(write_file, capsys, text, message):
    assert read_pairs(write_file(text)) == [("sun", "moon", 3), ("sea", "sky", 1.5)]
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word1,word2,score⏎dog,cat,7,5", "line 2: 4 cells"),
        ("dog,cat,7⏎car,bus,8⏎sun,moon,3,5", "line 3: 4 cells"),
        ("id,word1,word2⏎7,dog,cat⏎3,car,bus", "no column of ratings"),
        ("word1,word2,pair_id⏎dog,cat,7⏎car,bus,3", "no column of ratings"),
        ("word1,word2,x⏎a,b,1⏎c,d,2⏎e,f,3⏎g,h,4", "no column of ratings"),
        ("1,dog,cat⏎2,car,bus", "line 1: expected two words and a number"),
    ],
)
def test_read_pairs_rejects_ambiguous_ratings(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_file(text))


@pytest.mark.parametrize("text", ["de,en⏎Hund,dog", "English;Deutsch⏎dog;Hund", "Hund dog", "source,target⏎Hund,dog"])
def test_read_dictionary_orders_columns_by_language(write_file, text):
    assert read_dictionary(write_file(text), languages=["de", "en"]) == [("Hund", "dog")]


@pytest.mark.parametrize("text", ["word,type⏎dog,pet", "Feld;Wort⏎pet;dog", "noun,category⏎dog,pet", "dog,pet"])
def test_read_categories_detects_columns(write_file, text):
    assert read_categories(write_file(text)) == [("dog", "pet")]


def test_categories_are_case_insensitive(write_file):
    path = write_file("dog,pet⏎cat,Pet⏎car,thing")
    assert read_categories(path) == [("dog", "pet"), ("cat", "pet"), ("car", "thing")]


@pytest.mark.parametrize("units", [",per million,ms", "(text),(Zipf),[ms]", "-,,ms", "-,,-", "---,---,---"])
def test_read_words_skips_units_row(write_file, units):
    assert read_word_column(write_file(f"word,freq,rt⏎{units}⏎dog,5.1,510⏎cat,4.8,530")) == ["dog", "cat"]


@pytest.mark.parametrize("units", ["(cue),(target),(1 to 7)", "-,-,-"])
def test_read_pairs_skips_units_row(write_file, units):
    assert read_pairs(write_file(f"word1,word2,score⏎{units}⏎sun,moon,3")) == [("sun", "moon", 3)]


@pytest.mark.parametrize("first_row", ["cow,rare,timeout", "(a)side,rare,slow", "(cow),4.2,slow", ",NA,", "-,4.2,-"])
def test_first_row_with_word_or_number_is_data(write_file, first_row):
    assert len(read_word_column(write_file(f"word,freq,rt⏎{first_row}⏎dog,5.1,510⏎cat,4.8,530"))) == 3


def test_rating_name_that_ends_in_id_is_no_id(write_file):
    path = write_file("ConceptID,word,vivid⏎7,dog,5⏎3,idea,2")
    assert read_norms(path, (), None, "utf-8", None) == {"vivid": [("dog", 5), ("idea", 2)]}


def test_thousands_separator_in_ratings_is_rejected(write_file):
    with pytest.raises(InputError, match="1,234 seems to have a thousands separator"):
        read_pairs(write_file("a;b;987⏎c;d;1,234"))
    assert read_pairs(write_file("a;b;3⏎c;d;1,234"))[1] == ("c", "d", 1.234)


def test_score_column_requires_header(write_file):
    with pytest.raises(InputError, match="no column of ratings named 'visual'"):
        read_pairs(write_file("a,b,1⏎c,d,2"), "visual")
