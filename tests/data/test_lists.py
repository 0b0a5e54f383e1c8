from contextlib import suppress

import pytest

from session import data
from session.data.splits import load_splits
from session.errors import DataError, SessionError
from tests.data.making import class_names, make_tree
from tests.fuzz.mutations import damaged_copies

FILES = ["p/a.jpg", "p/b c.png", "p/é.jpg"]
ROWS = "p/a.jpg,cat\np/b c.png,big dog\np/é.jpg,café\n"
CLEAN = "path,label\n" + ROWS
LST = "7\t2.000000\tp/a.jpg\n8\t0.000000\tp/b c.png\n9\t2.000000\tp/é.jpg\n"
SAVED = {
    "clean": CLEAN,
    "no header": ROWS,
    "own headings": "Datei,Tier\n" + ROWS,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-8 mark": ROWS.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title and comment": "Animals, May\n\n" + CLEAN + "# checked\n",
    "repeated header": CLEAN.replace("cat\n", "cat\npath,label\n"),
    "quotes and spaces": '"p/a.jpg", "cat"\n p/b c.png , big\xa0dog \n"p/é.jpg",café',
    "backslashes": CLEAN.replace("p/", "p\\"),
    "label first": "cat,p/a.jpg\nbig dog,p/b c.png\ncafé,p/é.jpg\n",
    "pandas' index": ",file,kind\n0,p/a.jpg,cat\n1,p/b c.png,big dog\n2,p/é.jpg,café\n",
    "more columns": "File,By,Class\np/a.jpg,x,cat\np/b c.png,y,big dog\np/é.jpg,,café\n",
    "notes on two lines": "path,label,note\n" + ROWS.replace("cat", 'cat,"a\nb"'),
    "names in one folder": CLEAN.replace("p/", ""),
    "no suffixes": "id,label\na,cat\nb c,big dog\né,café\n",
}


@pytest.fixture
def write(tmp_path):
    make_tree(tmp_path, *FILES)

    def write(content, name="list.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_file_is_read_however_it_was_saved(write, tmp_path, way):
    dataset = data.load(write(SAVED[way]))
    assert class_names(dataset) == ["cat", "big dog", "café"]
    assert [dataset.name_of(i) for i in range(3)] == [str(tmp_path / name) for name in FILES]


def test_a_guessed_encoding_is_logged(write, caplog):
    data.load(write(CLEAN.encode("cp1252")))
    assert "read as Windows-1252" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        LST,
        "index\tlabel\tpath\r\n" + LST.replace("\n", "\t\r\n"),
        LST.replace(".000000", ",000000").replace("\t", ";"),
        LST.replace(".000000", "").replace("\t", ",").encode("utf-16"),
        "p/a.jpg 2\np/a.jpg 0\np/é.jpg 2\n",
    ],
)
def test_an_lst_file_keeps_its_class_numbers(write, content):
    dataset = data.load(write(content, "list.lst"))
    assert (dataset.labels.tolist(), dataset.classes) == ([2, 0, 2], ("0", "1", "2"))


def test_mxnets_lists_have_the_labels_of_their_records(mxnet_fixtures, tmp_path):
    listed = (mxnet_fixtures / "records" / "jpeg.lst").read_text()
    make_tree(tmp_path, *listed.split()[2::3])
    (tmp_path / "jpeg.lst").write_text(listed)
    records = data.load(mxnet_fixtures / "records" / "jpeg.rec")
    assert data.load(tmp_path / "jpeg.lst").labels.tolist() == records.labels.tolist()


def test_an_lst_file_may_have_several_labels(write):
    assert data.load(write("0\t1\t0.5\tp/a.jpg\n", "list.lst")).labels.tolist() == [[1, 0.5]]


def test_numbers_in_a_csv_file_are_names_unless_they_are_fractions(write):
    assert data.load(write("p/a.jpg,10\np/b c.png,2.0\np/é.jpg,-1\n")).classes == ("-1", "10", "2")
    assert data.load(write("p/a.jpg,10\np/é.jpg,2\n")).labels.tolist() == [1, 0]
    assert data.load(write("p/a.jpg;1,5\np/é.jpg;2\n")).labels.tolist() == [1.5, 2]
    assert load_splits(write("p/a.jpg;1,5\np/é.jpg;2\n")).train.task == "number"
    with pytest.raises(DataError, match="has the label -1, and classifying needs.*--task number"):
        load_splits(write("p/a.jpg 1\np/é.jpg -1\n", "list.lst"))


def test_a_column_of_parts_is_obeyed(write):
    splits = load_splits(write("p/a.jpg,a,train\np/b c.png,b,Val\np/é.jpg,b,train\n"))
    assert (class_names(splits.train), class_names(splits.val)) == (["a", "b"], ["b"])


def test_a_pair_of_lists_shares_its_classes_and_is_found_in_its_folder(write, tmp_path):
    write("p/a.jpg,cat\n", "pets_val.csv")
    for source in (write(CLEAN, "pets_train.csv"), tmp_path):
        assert load_splits(source).val.labels.tolist() == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "p/gone.jpg,cat\n", "line 5: there is no picture 'p/gone.jpg'"),
        (CLEAN + "Total,3\n", "line 5: there is no picture 'Total'"),
        (CLEAN + "p/a.jpg,\n", "line 5: p/a.jpg has no label"),
        (CLEAN + "p/a.jpg,#DIV/0!\n", "line 5: p/a.jpg has no label"),
        (CLEAN + "p/a.jpg,N/A\n", "line 5: p/a.jpg has no label"),
        (CLEAN + "p/a.jpg,Cat\n", "line 5: has the class 'Cat', and line 2 has 'cat'"),
        (CLEAN + "p/a.jpg,cat.\n", "line 5: has the class 'cat.', and line 2 has 'cat'"),
        (CLEAN + "p/a.jpg,cat, wild\n", "line 5: has 3 cells where 2 are expected"),
        ("p/a.jpg,1\n" * 4 + "p/a.jpg,about 1\n", "line 5: expected numbers as labels"),
        ("p/a.jpg,cat,black\n", "several columns that could be the label"),
        ("id,file\n1,p/a.jpg\n2,p/é.jpg\n", "has no labels"),
        ("file\np/a.jpg\np/b c.png\n", "has no labels"),
        ("file,label,split\np/a.jpg,a,train\np/é.jpg,b,tarin\n", "line 3: expected train, val"),
        ("path,label\n", "lists no picture"),
        (CLEAN.replace("cat", "c\0t"), "has zero bytes"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_faulty_list_is_refused_with_its_line(write, content, message):
    with pytest.raises(SessionError, match=f"list.csv.*{message}"):
        data.load(write(content))


def test_a_missing_picture_can_be_skipped(write):
    splits = load_splits(write(CLEAN + "p/gone.jpg,cat\n"), skip_bad=True, split=False)
    assert len(splits.val) == 3
    assert "gone.jpg" in splits.notes[0]


def test_names_that_fit_two_folders_are_not_guessed(write, tmp_path):
    make_tree(tmp_path, "q/a.jpg")
    with pytest.raises(DataError, match="could be in any of"):
        data.load(write("a.jpg,cat\n"))
    assert data.load(write("a.jpg,cat\n", "q.csv")).name_of(0) == str(tmp_path / "q" / "a.jpg")


def test_a_damaged_spreadsheet_is_explained(write):
    with pytest.raises(SessionError, match="cannot be read as a spreadsheet.*Save it again"):
        data.load(write("PK", "list.xlsx"))


@pytest.mark.parametrize(("name", "whole"), [("list.csv", CLEAN), ("list.lst", LST)])
def test_damage_gives_a_data_set_or_one_of_our_errors(write, name, whole):
    for content in damaged_copies(whole.encode()):
        with suppress(SessionError):
            data.load(write(content, name))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('p/a.jpg,cat\np/b c.png,"dog\np/é.jpg,cat\n', "line 3: opens a quote that is never"),
        ('"p/a.jpg","cat"\n"p/b c.png","do', "line 3: opens a quote that is never"),
        ('p/a.jpg,"cat\np/b c.png,dog"\np/é.jpg,cat\n', "line 2: a file or label goes on"),
    ],
)
def test_a_stray_quote_swallows_no_rows(write, rows, message):
    with pytest.raises(SessionError, match=message):
        data.load(write("path,label\n" + rows))


def test_a_first_row_that_may_be_a_sample_is_not_dropped_in_silence(write):
    notes = load_splits(write("p/x.jpj,cat\n" + ROWS * 3)).notes
    assert any("line 1, ['p/x.jpj', 'cat'], is taken as the header" in note for note in notes)


def test_joined_lists_of_headers_alone_list_no_picture(write):
    with pytest.raises(DataError, match="lists no picture"):
        data.load(write("path,label\n" * 2))
