import pytest

from scheduling.sbatch import ScriptError, constraint_holds, decode_script, parse_minutes


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *[("15", 15), ("1:01", 2), ("100:00:00", 6000), ("2-3", 3060), ("1-2:03", 1563), ("1-0:0:1", 1441)],
        *[("0", None), ("0:00", None), ("-1", None), ("Unlimited", None), ("INFINITE", None)],
    ],
)
def test_a_time_is_rounded_up_to_minutes(text, minutes):
    assert parse_minutes(text) == minutes


@pytest.mark.parametrize("text", ["", "1h", "1.5", "1:", "-5", "1-2-3", "99999-0"])
def test_a_bad_time_is_refused(text):
    with pytest.raises(ScriptError, match="Give a time"):
        parse_minutes(text)


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        *[("", True), ("a", True), ("x", False), ("a&b", True), ("a,x", False), ("x|b", True)],
        *[("a|b&x", False), ("a|(b&x)", True), ("[x|a]&b", True), ("a*2", True), ("x*2", False)],
        *[("[x*2&a*1]", True), ("[(a&x)*4&y*2]", False), ("[(a&b)*4&y*2]", True)],
    ],
)
def test_a_constraint_says_whether_a_node_can_take_part(expression, holds):
    assert constraint_holds(expression, frozenset("ab")) is holds


@pytest.mark.parametrize("expression", ["a|", "&a", "(a", "a)", "[a)", "a b", "a*", "a*0", "()", "((a))"])
def test_a_malformed_constraint_is_refused(expression):
    with pytest.raises(ScriptError, match="Join features"):
        constraint_holds(expression, frozenset())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_gives_the_encoding(encoding):
    assert decode_script("\ufeffecho é\n".encode(encoding)) == "echo é\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("true\r\necho é".encode("cp1252"), "Line 2: the byte 0xe9 isn't valid UTF-8"),
        (b"\x7fELF\x02\x01\x00\xff", "binary file"),
        ("true".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("true".encode("utf-16")[:-1], "isn't valid UTF-16"),
    ],
)
def test_other_bytes_are_refused(data, message):
    with pytest.raises(ScriptError, match=message):
        decode_script(data)
