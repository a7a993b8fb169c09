import pytest

from maxparity.errors import InputError
from maxparity.plan.prompts import read_prompts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_files_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    path = tmp_path / "my prompts é.txt"
    path.write_bytes(newline.join(["Héllo", "", "  two", ""]).encode(encoding))
    assert [prompt.text for prompt in read_prompts(path)] == ["Héllo", "  two"]


def test_json_lines_hold_text_and_chats(tmp_path):
    path = tmp_path / "p.jsonl"
    path.write_text('{"prompt": "a\\nb"}\n{"messages": [{"role": "user", "content": "hi"}]}\n')
    text, chat = read_prompts(path)
    assert text.text == "a\nb"
    assert chat.messages[0].content == "hi"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", 'My prompts\nID;Prompt\n1;a, b\n\n2;"c\nd"\n'),
        ("p.CSV", 'text\n"a, b"\n"c\nd"'),
        ("p.tsv", 'prompt\na, b\n"c\nd"'),
        ("p.yaml", "- a, b\n- prompt: |-\n    c\n    d\n"),
        ("p.yml", 'prompts: ["a, b", "c\\nd"]'),
        ("p.json", '{"prompts": ["a, b", {"text": "c\\nd"}]}'),
    ],
)
def test_tables_and_lists_give_their_prompts_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert [prompt.text for prompt in read_prompts(tmp_path / name)] == ["a, b", "c\nd"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("p.txt", "é".encode("cp1252"), "not UTF-8"),
        ("p.csv", b"Hello\nthere", "no header"),
        ("p.csv", b"prompt\nHello, there", "put double quotes around"),
        ("p.yaml", b"- Question: why?", "item 1: no prompt"),
        ("p.jsonl", rb'{"prompt": "\ud83d"}', "lone surrogate"),
        ("p.json", rb'[{"role": "user", "content": "\udc00"}]', "lone surrogate"),
        pytest.param("p.json", b"[" * 200_000, "too deeply nested", id="deep"),
        ("p.txt", b"\n\n", "holds 0 prompts"),
        ("p.jsonl", b'{"prompt": "a"}\n{oops', "line 2: not valid JSON"),
        ("p.jsonl", b'{"question": "a"}', "line 1: no prompt"),
        ("p.json", b'[{"role": "user"}]', "role and text content"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / name)
