"""The chats that follow from a template, through MAX's own route and tokenizer."""

from types import SimpleNamespace

import pytest
from max.pipelines.lib import TextTokenizer
from transformers import AutoTokenizer

from maxparity.candidate.max_pipeline.pipeline import pipeline_config
from maxparity.candidate.max_pipeline.tokenizer import OfflineClient, PortTokenizer
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.results import Health
from maxparity.reference.probe.chat_probes import template_chats
from maxparity.reference.probe.health import examine
from maxparity.report.words.remarks import sentence
from maxparity.serving.server.tokenizer import check_tokenizer
from maxparity.verdict.serving_checks import reached_by_serving
from support.models import TEMPLATE, save_model

RICH = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}{{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}{{ m.tool_call_id }}"
    "{% if loop.last %}{{ m.reasoning_content }}{% endif %}{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}{{ reasoning_effort }}"
)


def without(field):
    def change(messages, tools, options):
        return [message.model_copy(update={field: None}) for message in messages], tools, options

    return change


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("rich"), max_position_embeddings=1024)
    (folder / "chat_template.jinja").write_text(RICH)
    settings = {"model": str(folder), "control_model": str(folder), "devices": "cpu"}
    plan = resolve(parse_config(settings | {"store": str(tmp_path_factory.mktemp("store"))}))
    health, probes = examine(plan.reference, plan.prompts[:1], {}, 1024, check_text=False)
    return pipeline_config(plan.candidate, {}), health, probes


@pytest.mark.parametrize(
    ("change", "probe"),
    [
        (lambda *given: given, None),
        (lambda messages, tools, options: (messages, None, options), "tool"),
        (lambda messages, tools, options: (messages, tools and tools[:1], options), "tools"),
        (lambda messages, tools, options: (messages, tools, {}), "option-"),
        (lambda m, *rest: ([own for own in m if own.role != "system"], *rest), ""),
        (without("tool_calls"), "tool-call"),
        (without("tool_call_id"), "tool-call"),
        (without("reasoning_content"), "reasoning"),
    ],
)
def test_a_tokenizer_that_drops_a_field_is_at_fault(rich, change, probe):
    class Tokenizer(TextTokenizer):
        def apply_chat_template(self, messages, tools, **options):
            messages, tools, options = change(messages, tools, options)
            return super().apply_chat_template(messages, tools, **options)

    config, health, probes = rich
    port = PortTokenizer(Tokenizer(config.model.model_path, pipeline_config=config), config)
    served = check_tokenizer(OfflineClient(port, probes), probes, port.stop_ids(), health)
    assert [own.state for own in served.subchecks] == ["passed" if probe is None else "failed"]
    for found in served.faults:
        assert (found.cause, found.probe.startswith(probe)) == ("prompt_tokens", True)


def chats(tiny, template, max_length=1024, files=()):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    tokenizer.chat_template = template
    return template_chats(tokenizer, SimpleNamespace(files=files), [], max_length, len(tokenizer))


def test_a_template_that_refuses_a_system_message_still_gets_several_turns(tiny):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    (dialogue,), gaps = chats(tiny, refusal + TEMPLATE)
    assert ([message.role for message in dialogue.messages], gaps) == (
        ["user", "assistant", "user"],
        [],
    )


@pytest.mark.parametrize(
    ("template", "more", "words"),
    [
        ("{% if tools %}{{ 'a' + tools }}{% endif %}" + TEMPLATE, {}, "rejects prompt tools"),
        ("{% if tools and tools[7] %}a{% endif %}" + TEMPLATE, {}, "no probe's tools change"),
        (RICH, {"max_length": 128}, "max_length is 128"),
        (None, {"files": ["chat_template.json"]}, "only a processor reads"),
    ],
)
def test_what_a_template_cannot_be_given_is_unreached(tiny, template, more, words):
    health = Health(problems=[], notes=[], template_gaps=chats(tiny, template, **more).gaps)
    rows = reached_by_serving(check_tokenizer(None, [], None, health), None)
    row = next(row for row in rows if row.state == "unreached")
    assert (row.aspect, words in sentence(row.why)) == ("tokenizer", True)
