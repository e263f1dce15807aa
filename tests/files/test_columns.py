"""Tables, edge lists, .tns and .smtx, and the numbers in them."""

import gzip
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilemul_core.budget import Budget
from tilemul_core.errors import InvalidOption, InvalidTensor, TooLarge, UnknownFile

pytestmark = pytest.mark.usefixtures("either_parser")


def test_floats_round_as_python_rounds_them(read, rng):
    floats = rng.integers(0, 0x7FE << 52, 1500).view(np.float64)
    floats = [*floats.tolist(), *rng.normal(size=500).tolist(), 5e-324, 2.2250738585072014e-308, 2.0**53, 0.5, 1e23]
    words = [f"{x:{style}}" for x in floats for style in ("", ".3e", ".18e", ".25e")]
    ties = [(Decimal(x) + Decimal(np.nextafter(x, np.inf))) / 2 for x in floats]
    words += [f"{tie:.{digits}e}" for tie in ties for digits in (17, 18, 19, 26)]
    words += [f"{2**53 + 1 + 2 * n}{tail}" for n in range(4) for tail in ("", ".0", ".000000000000000000001")]
    words += [
        "-0.0",
        "1.7976931348623157e308",
        "1e-400",
        "0e999",
        "0." + "0" * 30 + "1",
        "9" * 25,
        "4503599627370496.5",
    ]
    assert read("\n".join(words), kind="table").values.tobytes() == np.array([float(word) for word in words]).tobytes()


def test_indices_may_outgrow_32_bits_midway(read):
    levels = read(f"5 6\n{2**31 - 1} 1\n{2**31} 1234567890123\n{2**40} 2\n", kind="edges").levels
    assert [level.coordinates.tolist() for level in levels] == [[5, 2**31 - 1, 2**31, 2**40], [6, 1, 1234567890123, 2]]


def test_an_integer_type_keeps_large_values_exact(read_dense):
    assert read_dense("9007199254740993,-1.20e2", kind="table", dtype="int64").tolist() == [[2**53 + 1, -120]]


TABLES = [
    "1.5,0\n-2,30",
    "\ufeff1.5;0\r\n-2;30\r\n;\r\n",
    "1,5;0\n-2;3,0e1\n",
    "1.5\t0\t\n-2\t30\t\n",
    "  1.5   0 # first\n\n% then\n -2 \t 3D1\n",
    '"a, b","c"\n"1.5","0"\n"-2","30"\n',
    "sep=,\nWeights of 2024,\n\nx (m), y (m),\n1.5, 0,\n-2, 30,\n",
    ",0,1\n0,1.5,0\n1,-2,30\n",
    '"","a","b"\n"first row",1.5,0\n"x,y",-2,30\n',
    '"a" "b"\n"1" 1.5 0\n"2" -2 30\n',
    "\ta\tb\nx\t1.5\t0\n\t-2\t30\n",
    "größe\t重さ\n1.5\t0\n-2\t30".encode("utf-16"),
    "[m],[s]\n1.5,0\n-2,30",
    "{x},{y}\n1.5,0\n-2,30",
    '"1,5",0\n-2,30\n',
    "a\tb\ngene1\t1.5\t0\ngene2\t-2\t30\n",
    "My table\n1.5 0\n-2 30\n",
    "#NOTE! see below\n#1,2\n#X,Y\n1.5,0 % a;b\n-2,30\n",
]


def test_tables_as_people_save_them(read_dense):
    for content in TABLES:
        assert read_dense(content, kind="table").tolist() == [[1.5, 0], [-2, 30]], content


EDGES = [
    "0 2 1.5\n2\t1 4\n",
    "# Nodes: 3\r\nfrom;to;strength\r\n0;2;1,5\r\n2;1;4\r\n",
    "weight,target,source\n1.5,2,0\n4,1,2\n",
    "Source,Target,Type,Weight,Label\n0,2,Directed,1.5,\n2,1,Directed,4,a b\n",
    "id,from,to,cost\n7,0,2,1.5\n8,2,1,4\n",
    'from,to,cost\n0,2,"1,5"\n2,1,4\n',
    "0 2 {'weight': np.float64(1.5)}\n2 1 {'weight': 3}\n2 1 {}\n",
    "v,w,cost\n0,2,1.5\n2,1,4\n",
    "head,tail,w\n0,2,1.5\n2,1,4\n",
    ",a,b,c\n0,0,2,1.5\n1,2,1,4\n",
    "0.000000000000000000e+00 2.000000000000000000e+00 1.5\n2 1 3\n2 1 1",
]


def test_edge_lists_as_people_save_them(read_dense):
    for content in EDGES:
        assert read_dense(content, name="g.EDGES").tolist() == [[0, 0, 1.5], [0, 0, 0], [0, 4, 0]], content


def test_a_table_may_count_from_zero(read_dense):
    assert_array_equal(read_dense("0,1,2,3,4,5\n6,7,8,9,10,11", kind="table"), np.arange(12).reshape(2, 6))


def test_the_id_of_an_edge_is_not_its_value(read_dense):
    assert read_dense("id,source,target\n0,0,1\n7,1,0\n", kind="edges").tolist() == [[0, 1], [1, 0]]


def test_base_and_shape(read_dense):
    assert read_dense("1 3\n", kind="edges", base=1, shape="2x4").tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert read_dense("to,from\n3,1\n", kind="edges", base=1, shape="1x3").tolist() == [[0, 0, 1]]
    assert read_dense("1 2\n", kind="edges", base=1).tolist() == [[0, 1], [0, 0]]
    assert read_dense("source,target\n", kind="edges", shape=[1, 2]).tolist() == [[0, 0]]
    assert read_dense("1 1 5\n", kind="tns", base=0).tolist() == [[0, 0], [0, 5]]
    assert read_dense("2\n9 9\n1 1 5\n", kind="tns", shape="1x2").tolist() == [[5, 0]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# x\n1 1 2 5\n2 1 1 6\n", [[[0, 5]], [[6, 0]]]),
        ("0 1 5\n1 1 6\n", [[0, 5], [0, 6]]),
        ("2 1\n2 3\n1 2 5\n", [[0, 5, 0], [0, 0, 0]]),
        ("2\n2 3\n1 2 5\n", [[0, 5, 0], [0, 0, 0]]),
        ("sptensor\n2\n2 3\n1\n1 2 5\n", [[0, 5, 0], [0, 0, 0]]),
        ("2 0\n1 2\n", [[0, 0]]),
        ("1 1\n3\n2 5\n", [0, 5, 0]),
        ("2 1\n3 4\n1 5\n", [5, 1, 4]),
    ],
)
def test_tns_with_and_without_headers(read_dense, content, expected):
    assert_array_equal(read_dense(gzip.compress(content.encode()), name="a.tns.gz"), np.float64(expected), strict=True)


def test_smtx(read_dense):
    assert read_dense("3, 2, 3\r\n0 2 2 3 \r\n1 0 1", name="a.smtx").tolist() == [[1, 1], [0, 0], [0, 1]]
    assert read_dense("1, 2, 0\n0 0\n\n", kind="smtx").tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("table", "1,2\n3\n", "line 2: expected 2 columns"),
        ("table", "1,,2\n3,4,5\n", "line 1: a cell is empty"),
        ("table", "1\t\t2\n\t4\t5\n", "line 1: a cell is empty"),
        ("table", "n/a,NA\n1,2\n", "line 1: 'n/a'"),
        ("table", "about,2\n1,2\n", "line 1: 'about'"),
        ("table", "1,2\n#DIV/0!,2\n", "line 2: '#DIV/0!'"),
        ("table", "1,2\nTotal,2\n", "line 2: 'Total'"),
        ("table", "a,b,c\n1,2\n", "line 2: the header has 3"),
        ("table", "a,b,c\n1,2,\n", "line 2: expected 3 columns"),
        ("table", "1,234;5\n", "line 1: .* thousands"),
        ("table", "1,5;1.234\n", "line 1: '1.234'"),
        ("table", "0,1,2\n0.5,1.0,0.0\n", "line 1: .* pandas"),
        ("table", "0,1,2\n0.5,1e-05,0.0\n", "line 1: .* pandas"),
        *(
            ("table", f"1;2\n{error};2\n3;4\n", f"line 2: '{error}'")
            for error in ("#NV", "#WERT!", "#N/D", "#¡VALOR!", "#ЗНАЧ!", "#SPILL!")
        ),
        ("table", "5 %;6 %\n7 %;8 %\n", "line 1: '5 %'"),
        ("table", '"1,234",5\n', "line 1: .* thousands"),
        ("table", "V1 V2\n1 5 0\n2 0 3\n", "line 1: .* row numbers"),
        ("table", "   a  b\n0  5  0\n1  0  3\n", "line 1: .* row numbers"),
        ("edges", '"from" "to"\n"1" "3" "4"\n"2" "0" "3"\n', "line 1: .* row numbers"),
        ("table", "0,1,2,3,4,5\n0,0,7,0,0,1\n", "line 1: .* pandas"),
        ("table", "x\n3,5\n7,25\n", "line 2: .* decimal comma"),
        ("table", "3,5\n7,05\n", "line 1: .* decimal comma"),
        ("table", "1 234\t2 345\n", "line 1: '1 234' .* thousands"),
        ("table", "1;2".encode("utf-16-be"), "UTF-8"),
        ("edges", "0 1 {}\n1 2 {'cost': 2}\n", "line 2: "),
        ("table", "a,b\n", "no numbers"),
        ("edges", "0 1\n1 2 5\n", "line 2: expected 2 columns"),
        ("edges", "0 1\n1.5 2\n", "line 2: '1.5' is not a whole number"),
        ("edges", "0 1\n-1 2\n", "line 2: the index -1"),
        ("edges", "0 1 5 1700000000\n", "line 1: .* 4 columns"),
        ("tns", "2 2\n3 3\n1 1 1\n", "ends after 1 of the 2"),
        ("tns", "2\n3 3\n0 0 1\n3 3 1\n", "line 4: .* holds a 0"),
        ("tns", "3\n3 3\n1 1 1\n", "line 1: '3' is no entry"),
        ("tns", "0", "line 1: '0' is no entry"),
        ("tns", "1 " * 10, "rank must be"),
        ("smtx", "2, 2, 2\n0 2 1\n0 1\n", "line 2: offsets must rise"),
        ("smtx", "2, 2, 2\n0 1 2\n0 2\n", "line 3: the column 2"),
    ],
)
def test_refusals_name_the_line(read, kind, content, message):
    with pytest.raises(InvalidTensor, match=message):
        read(content, kind=kind)


def test_bare_numbers_need_a_kind(read):
    for name in (None, "a.csv"):
        with pytest.raises(UnknownFile, match="a_kind"):
            read("a,b\n0,1\n", name=name)


def test_rows_stop_at_the_limit(read):
    with pytest.raises(TooLarge):
        read("1,2\n" * 1000, Budget(1000), kind="table")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1 2", {"kind": "table", "base": 0}),
        ("1 2", {"kind": "table", "shape": "1x2"}),
        ("1 2", {"kind": "edges", "member": "x"}),
        ("1 2", {"kind": "edges", "shape": "3x3x3"}),
        ("1 2", {"kind": "tns", "shape": "3x3"}),
        ([1, 2], {"kind": "table"}),
        (np.ones(2), {"member": "x"}),
        (gzip.compress(b"%%MatrixMarket matrix array real general\n1 1\n1"), {"base": 1}),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(read, content, options):
    with pytest.raises(InvalidOption, match=list(options)[-1]):
        read(content, **options)
