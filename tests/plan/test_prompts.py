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
    ("name", "data", "message"),
    [
        ("p.txt", "é".encode("cp1252"), "not UTF-8"),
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
