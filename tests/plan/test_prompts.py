import json

import pytest

from maxparity.errors import InputError
from maxparity.plan.settings.prompts import read_prompts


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


ASKED = [{"role": "user", "content": "hi"}]
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"z": 1, "a": {}}}}


def read_one(tmp_path, request):
    (tmp_path / "p.jsonl").write_text(json.dumps(request))
    return read_prompts(tmp_path / "p.jsonl")[0]


def test_a_chat_keeps_all_that_shapes_its_prompt(tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"z": 2}'}}
    called = {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_content": "hm"}
    answer = {"role": "tool", "content": "3", "tool_call_id": "c"}
    request = {"messages": [*ASKED, called | {"content": None}, answer], "system": "Be brief."}
    request |= {"tools": [TOOL], "chat_template_kwargs": {"think": False}, "temperature": 0.7}
    assert read_one(tmp_path, request).chat() == {
        "messages": [{"role": "system", "content": "Be brief."}, *ASKED, called, answer],
        "tools": [TOOL | {"function": TOOL["function"] | {"strict": False}}],
        "chat_template_kwargs": {"think": False},
    }


def test_a_text_with_a_system_message_is_a_chat(tmp_path):
    (tmp_path / "p.csv").write_text("system,prompt\nBe brief.,hi\n,hi")
    chat, text = read_prompts(tmp_path / "p.csv")
    assert ([message.content for message in chat.messages], text.text) == (
        ["Be brief.", "hi"],
        "hi",
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tool": [TOOL]}, "Did you mean 'tools'"),
        ({"persona": "pirate"}, "unknown field 'persona'"),
        ({"reasoning_effort": "low"}, "under chat_template_kwargs"),
        ({"tool_choice": "none"}, "only be 'auto'"),
        ({"tools": [{"name": "f"}]}, "must have the form"),
        ({"tools": [{"function": {"name": "f", "returns": "x"}}]}, "unknown field 'returns'"),
        ({"chat_template_kwargs": {"tokenize": False}}, "no option of a template"),
        ({"chat_template_kwargs": [1]}, "must be a JSON object"),
        ({"messages": [ASKED[0] | {"prefix": True}]}, "unknown field 'prefix'"),
        ({"messages": [ASKED[0] | {"content": 3}]}, "'content' is wrong"),
        ({"messages": [ASKED[0] | {"content": [{"type": "image_url"}]}]}, "cannot be checked yet"),
        ({"messages": None, "prompt": "hi", "suffix": "!"}, "'suffix' would change the prompt"),
    ],
)
def test_a_field_is_refused_and_never_dropped(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_one(tmp_path, {"messages": ASKED} | changes)
