import csv
import io
import pickle

import click
import pytest
from click.testing import CliRunner

from trfkit import InputError, ParameterError
from trfkit._cli import options
from trfkit._io.sniffing import Roles, TableOptions
from trfkit._io.tables import Table
from trfkit._io.text import Block, TextFile

TOKENS = Roles({"word": ("word", "token"), "label": ("label", "tag")}, {"word": 0, "label": -1})
TEXTS = Roles({"word": ("text",), "label": ("label",)}, {"label": 0, "word": None}, free_text=True)
SEQUENCES = [["Ida", "B-PER"], ['"', "O"], [",", "O"], [], ["#", "O"], ["a\xa0b", "O"]]


def table(text, kind=TOKENS, name="data", **options):
    (file := TextFile(name)).head = Block(text.encode(), 1)
    return Table.of(file, kind, TableOptions(**options))


def read(text, *arguments, **options):
    layout = table(text, *arguments, **options).layout
    return layout, [cells for _, cells in layout.rows(enumerate(text.splitlines(), 1))]


def saved(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("above", ["", "# Source: X\n", "Exported on a Monday\n\n"])
@pytest.mark.parametrize("header", [[], [["Word", "TAG"]]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", "\t,;|")
def test_tokens_as_csv_writes_them(separator, quoting, header, above):
    layout, rows = read(above + saved(header + SEQUENCES, delimiter=separator, quoting=quoting))
    assert (rows, layout.separator, bool(layout.names)) == (SEQUENCES, separator, bool(header))


@pytest.mark.parametrize("separator", [" ", "\t", "\t\t", " \t"])
def test_a_clean_file_goes_to_the_c_parser_untouched(separator, caplog):
    rows = [["#", "O"], ['""', "O"], *SEQUENCES, ['"a"', "O"]]
    text = "".join(separator.join(row) + "\n" for row in rows)
    layout, found = read(text)
    block = Block(text.encode(), 1)
    assert found == rows
    assert layout.plain(block)[0].data is block.data
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a, X\nb, Y\n", [["a", "X"], ["b", "Y"]]),
        ("a n,1 X\nb v,2 Y\n", [["a", "n,1", "X"], ["b", "v,2", "Y"]]),
        ("a n\tX\nb v\tY\n", [["a", "n", "X"], ["b", "v", "Y"]]),
        ("New York\tX\nb\tY\n", [["New York", "X"], ["b", "Y"]]),
        ("a,X,\n,,\nb,Y,\n", [["a", "X"], [], ["b", "Y"]]),
        ("sep=:\na:X\n", [["a", "X"]]),
        ('"a b" "X"\n"c" "Y"\n', [["a b", "X"], ["c", "Y"]]),
        ("1,000\nmen\nran\n", [["1,000"], ["men"], ["ran"]]),
        ("word label\nb label\n", [["word", "label"], ["b", "label"]]),
        ("# id = 1\na\tX\n\n# id = 2\n#\tY\n", [["a", "X"], [], ["#", "Y"]]),
        ("word,tag\na,X\nword,tag\nb,Y\n", [["a", "X"], ["b", "Y"]]),
        ("-DOCSTART-\na,X\nb,Y\n", [[], ["a", "X"], ["b", "Y"]]),
        ("", []),
    ],
)
def test_tokens_as_people_write_them(text, rows):
    assert read(text)[1] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,X\nb,Y\n,,O\n", "line 3: 3 columns.*quote.*separator="),
        ("New York X\nb X\nc Y\n", "line 1: 3 columns"),
        ("a\nb X\nc Y\n", "line 1: 1 column,"),
        ("a n X\n# n\nb v X\n", "line 2: 2 columns"),
        ('a,X\n",O\nb,Y\n",O\n', "line 2: the row cannot be split"),
        ("word,tag,tag\na,X,Y\n", "line 1: two columns have the same name"),
    ],
)
def test_a_bad_row_is_refused_and_never_dropped(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (TOKENS, "a O\nb O\nword tag\nc O\n"),
        (TOKENS, "the d\ntoken label\nis v\n"),
        (TOKENS, "a\tx\tO\n\nword\ttag\tO\nc\ty\tO\n"),
        (TOKENS, "a O\nword,tag, O\nb O\n"),
        (TOKENS, '" " O\n'),
        (TOKENS, ", , O\n"),
        (TOKENS, "1,000\n\n2,000\n"),
        (TOKENS, ";)\n"),
        (TOKENS, "```\nprint\n```\n"),
        (TEXTS, "pos a, b\nneg x, label, text, y\nmeh c, d\nugh e, f\n"),
        (TEXTS, "neg x, label, text\npos c, d, e\n"),
        (TEXTS, "neg x,label,text\npos c d,e\n"),
        (TEXTS, '"It is good," he said\n'),
        (TEXTS, "good one\nbad\nlabel text\nfun\n"),
        (TEXTS, "text label\nimage a\ntext b\n"),
        (TEXTS, "u1 a\n\nlabel text\nu2 b\n"),
    ],
)
def test_rows_whose_words_could_frame_a_table_stay_rows(kind, text, caplog):
    assert read(text, kind)[1] == [line.split() for line in text.splitlines()]
    assert not caplog.text


def test_a_first_row_that_lacks_its_tab_is_no_title():
    rows = read("u1 a b\nu2\tc\nu3\td\nu4\te\n", TEXTS, "a.tsv")[1]
    assert rows[0] == ["u1", "a", "b"]


def test_what_could_be_a_row_above_a_header_is_refused():
    text = "a,X\nword,tag\nb,Y\n"
    with pytest.raises(
        InputError, match=r"line 1: 'a,X' could be a row.*header=True.*header=False"
    ):
        read(text)
    assert read(text, header=True)[1] == [["b", "Y"]]
    assert len(read(text, header=False)[1]) == 3


@pytest.mark.parametrize("kind", [TOKENS, TEXTS])
@pytest.mark.parametrize(
    "text",
    [
        "```\na X\nb Y\n```\n",
        "```tsv\na\tX\nb\tY\n```\n",
        "| {} | label |\n|:---|---:|\n| a | X |\n| b | Y |\n",
        "{}  label\n----  -----\na     X\nb     Y\n",
    ],
)
def test_markdown_around_the_rows(kind, text, caplog):
    rows = read(text.format(kind.names["word"][0]), kind)[1]
    assert [list(filter(None, row)) for row in rows] == [["a", "X"], ["b", "Y"]]
    assert not caplog.text


def test_a_title_that_is_left_out_is_named(caplog):
    assert read("My own corpus\na X\nb Y\n")[1] == [["a", "X"], ["b", "Y"]]
    assert "line 1: the title 'My own corpus' is left out" in caplog.text


@pytest.mark.parametrize(
    ("text", "name", "rows"),
    [
        ("pos yes, please\nneg no, sir\n", "a", [["pos", "yes,", "please"], ["neg", "no,", "sir"]]),
        ("pos,a film\nneg,no\n", "a.CSV.gz", [["pos", "a film"], ["neg", "no"]]),
        ("pos|yes, sir\nneg|no, sir\n", "a.csv", [["pos", "yes, sir"], ["neg", "no, sir"]]),
        ('Label,Text\npos,"a\nfilm"\nneg\n', "a", [["pos", "a film"], ["neg", ""]]),
        ('"pos","a film"\n', "a", [["pos", "a film"]]),
        (
            'pos\t"yes, sir"\nneg\t"no"\nx\ty\n',
            "a",
            [["pos", "yes, sir"], ["neg", '"no"'], ["x", "y"]],
        ),
        ('pos\t"a\nneg\tb"\nx\t"c, d"\n', "a", [["pos", '"a'], ["neg", 'b"'], ["x", '"c, d"']]),
        ('p\t"a\nb c"\nn\t"d, e"\nx\ty\n', "a", [["p", "a b c"], ["n", "d, e"], ["x", "y"]]),
        ("label text\npos a film\n", "a", [["pos", "a film"]]),
        ("label the text\n# a b\n", "a", [["label", "the", "text"], ["#", "a", "b"]]),
        ("pos a\nneg\tb\n", "a", [["pos", "a"], ["neg", "b"]]),
    ],
)
def test_free_text(text, name, rows, caplog):
    assert read(text, TEXTS, name)[1] == rows
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "option", "first"),
    [("pos,a film\nneg,no\n", "comma", "pos"), ("very good\ta\nvery bad\tb\n", "tab", "very good")],
)
def test_an_ambiguous_separator_names_the_option_that_settles_it(text, option, first, caplog):
    assert read(text, TEXTS, separator=option)[1][0][0] == first
    read(text, TEXTS, separator="space")
    assert not caplog.text
    with pytest.raises(InputError, match=f"separator='{option}'"):
        read(text, TEXTS)


def test_columns_by_number_by_name_and_by_the_header():
    text = "Unnamed: 0,Tag,Token,Gold Class\n0,X,a,Y\n"
    assert (table(text).columns, table(text).others) == ({"word": 2, "label": 1}, [3])
    assert table(text, label="gold_class").columns["label"] == 3
    assert table(text, label=-1).columns["label"] == 3
    assert read(text, header=False)[1][0][1] == "Tag"
    assert read("Form,Class\na,X\n", header=True)[1] == [["a", "X"]]
    with pytest.raises(ParameterError, match=r"no column called 'ner'.*Gold Class.*label="):
        read(text, label="ner")
    with pytest.raises(ParameterError, match="word must be a whole number from -4 to 3"):
        read(text, word=4)
    with pytest.raises(ParameterError, match="separator must be"):
        TableOptions(separator="tabs and commas")


def test_the_first_block_decides_and_the_rest_streams():
    def blocks():
        yield Block(b"\n", 1)
        yield Block(b'word,tag\n",",O\n', 2)
        raise AssertionError("read too far")

    (file := TextFile("-")).blocks = blocks()
    layout, again = Table.of(file, TOKENS, TableOptions()).layout, file.blocks
    assert next(again).data == b"\n"
    layout = pickle.loads(pickle.dumps(layout))
    assert layout.plain(next(again)) == (Block(b",\tO\n", 2), [3])
    assert layout.plain(Block(b"a b,X\n,\nc,\n", 9), "?")[0].data == b"a b\tX\n\nc\t?\n"
    with pytest.raises(InputError, match="standard input, line 9: column 1 is empty"):
        layout.plain(Block(b"c,\n", 9))


def test_headings_of_a_plain_file_become_blank_lines():
    text = "word tag\na X\nword tag\nb Y\n"
    assert read(text)[0].plain(Block(text.encode(), 1)) == (Block(b"\na X\n\nb Y\n", 1), None)


def test_the_options_become_a_readers_arguments():
    @click.command()
    @options.layout
    @options.column("word", "words", "0")
    @options.column("label", "labels", "the last")
    def command(**given):
        found.append(TableOptions(**options.take_table(given)))

    found = []
    CliRunner().invoke(command, [])
    CliRunner().invoke(command, r"--separator '\t' --no-header --word form --label -1")
    assert found == [TableOptions(), TableOptions("\t", False, "form", -1)]
