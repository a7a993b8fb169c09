"""The words for evidence about the tokenizer, the sampler and the server."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.server import Answer, Mismatch, Sampling, Server
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import add_sentences, sentence
from maxparity.report.words.serving import attributed

_FIXES = {
    "request_failed": "Read the server's error, in serve_check's log.",
    "prompt_tokens": "Check the port's tokenizer class, its special tokens and the chat template.",
    "stop_tokens": "Compare the tokenizer's eos_token_ids with those of generation_config.json.",
    "finish_reason": "Check how the request's context decides that it is done.",
    "generated_tokens": "Check the sampler's defaults, and what the tokenizer puts in a context.",
    "text_recovery": "Check the tokenizer's decode method.",
    "logprobs": "Check the model's compute_log_probabilities.",
    "sampling": "Follow a context's sampling_params from the tokenizer to the sampler.",
    "prompt_logprobs": "Check that the model returns every token's logits when return_logits "
    "asks for them, and its compute_log_probabilities.",
}
_OTHER_TOKEN = (
    "at step {step}, after {context!r}, the server gives token {token} and the reference "
    "{expected} ({text!r}), which leads by "
)
_OTHER_ENDING = (
    "the server ends after {tokens} tokens, at {context!r}, with reason {reason!r}; the reference "
)
_ANSWERS = {
    Answer.REQUEST_FAILS: "{error}",
    Answer.OTHER_PROMPT_IDS: "the prompt's ids first differ at position {position}, after "
    "{context!r}. The server has [{ids}], the reference [{expected}] ({text!r}).",
    Answer.OTHER_TOKEN: _OTHER_TOKEN + "{margin:.2g}.",
    Answer.UNLIKELY_TOKEN: _OTHER_TOKEN + "over {others} other tokens.",
    Answer.MISSES_THE_STOP: _OTHER_ENDING + "stops at token {last} after {expected}.",
    Answer.OTHER_ENDING: _OTHER_ENDING + "is still going after {expected}.",
    Answer.OTHER_FINISH_REASON: "it is {reason!r} and not 'length'.",
    Answer.OTHER_TEXT: "the same ids read {text!r}, and {reply!r} in the reference.",
    Answer.OTHER_LOGPROB: "at step {step} the logprob is {logprob:.4g}, and the reference's "
    "{expected:.4g}.",
    Answer.LOGPROBS_MISSING: "{given} logprobs came for {tokens} tokens.",
    Answer.ECHO_MISCOUNTS: "{given} logprobs came for a prompt of {tokens} tokens.",
    Answer.ECHO_DIFFERS: "{wrong} of {tokens} logprobs differ. The token at position {position} "
    "gets {logprob:.4g}, and {expected:.4g} from the reference.",
}
_AGREE = "{answers} answers have the reference's ids, text and finish reason"

add_sentences({kind: "{route}, probe {probe}: " + words for kind, words in _ANSWERS.items()})
add_sentences(
    {
        Server.ANSWERS_AGREE: _AGREE + ".",
        Server.ANSWERS_AGREE_BUT_FOR_TIES: _AGREE + ", up to the near-ties in the notes.",
        Server.TOKEN_NEAR_TIE: "Probe {probe} takes another token at step {step}, after "
        "{context!r}. That is a near-tie, with a margin of {margin:.2g} inside the noise, and no "
        "fault. Later steps were not compared.",
        Server.EXPERT_NEAR_TIE: "{seen} The reference gives that too, at a near-tie of experts.",
        Server.OTHER_STOP_SET: "A request ends at the tokens [{ids}]; the reference's are "
        "[{expected}].",
        Server.SHORTEST_REQUEST: "Shortest request: POST {route} {text}",
        Server.LOGPROBS_REFUSED: "The server refuses: {error}",
        Server.LOGPROBS_NOT_OFFERED: "The server offers none.",
        Server.LOGPROBS_WITHHELD: "The server gives none, though the port computes them. Serve it "
        "so that it does.",
        Server.NEEDS_OVERLAP: "The server does not start without the overlap scheduler. {error}",
        Server.ECHO_AGREES: "{count} logprobs are the reference's.",
        Server.ECHO_SHIFTED: "With echo, the server's logprobs start at the prompt's second token. "
        "OpenAI's start with a null for the first, so a harness that counts on that scores each "
        "token by the next one's.",
        Server.ECHO_NOT_SERVED: "MAX gives them only if it is served with --enable-echo. To check "
        "them, set max_args={{enable_echo: true}}.",
        Server.ECHO_UNDER_OVERLAP: "The overlap scheduler gives no logprobs. Turn it off, or "
        "remove enable_echo.",
        Server.JUDGED_BY_ANSWERS: "The server at serve_url was judged by its answers alone. The "
        "layers and the decode state were checked on this run's own copy of the port.",
        Sampling.SAMPLES_AGREE: "{settings}: the tokens are the reference's, and so are their "
        "frequencies.",
        Sampling.DRAWS_MISFIT: "With {sampler}, after the ids [{ids}], {misfit}.",
        Sampling.DRAWS_OUTSIDE: "{outside} of {draws} tokens lie outside the {allowed} that the "
        "reference allows, such as token {token}, which it ranks {rank}",
        Sampling.DRAWS_SKEWED: "the reference's {likeliest} likeliest tokens should make "
        "{share:.0%} of the draws, and make {hits} of {draws}",
        Sampling.SEED_NOT_REPEATED: "With seed={seed}, the ids [{ids}] were continued as "
        "[{first}], and then as [{second}].",
        Sampling.PENALTY_DIFFERS: "With {sampler}, probe {probe} is continued as [{ids}], and by "
        "the reference as [{expected}].",
        Sampling.PENALTY_UNSEEN: "{penalty} changes no probe's answer. Add a prompt that repeats "
        "itself.",
        Sampling.PENALTIES_IGNORED: "MAX ignores them unless it is served with --enable-penalties. "
        "To check them, set max_args={{enable_penalties: true}}.",
        Sampling.MIN_P_IGNORED: "MAX's sampler for a CPU ignores it, so do not rely on it there.",
        Sampling.SAMPLED_REQUEST_FAILS: lambda asked, ids, error: (
            f"With {', '.join(asked)}, a request for the ids {ids} failed: "
            f"{error or 'no token came'}"
        ),
        Sampling.IDS_REFUSED: "The server takes no prompt of token ids: {error} Let the port's "
        "tokenizer take them.",
        Sampling.DEFAULTS_NOT_FOLLOWED: "A request with no settings does not follow "
        "generation_config.json. {misfit}",
        Sampling.SETTINGS_ARRIVE: "They reach the sampler as they are sent.",
        Sampling.SETTINGS_CHANGED: "In a request that sets them, the port's tokenizer puts "
        "{changes}.",
        Sampling.DEFAULTS_CHANGED: "In a request that leaves them to the defaults, the port's "
        "tokenizer puts {changes}.",
        Sampling.SETTING_CHANGED: "{setting} for {expected}",
        Sampling.SETTINGS_NOT_APPLIED: "generation_config.json asks for {settings}, which MAX does "
        "not apply.",
    }
)


@describe.register
def _mismatch(mismatch: Mismatch, conclusion: Conclusion, subject: str) -> Words:
    said = [sentence(mismatch.seen)]
    if mismatch.mode not in ("alone", "sampled", "echo"):
        said.append(f"It shows only in the mode '{mismatch.mode}'.")
    if not mismatch.repeats:
        said.append("It did not happen again: suspect a race in the server.")
    words = Words(
        detail=" ".join(said),
        fix=f"Leave the graph alone: this lies outside it. {_FIXES[mismatch.cause]}",
        evidence=[sentence(mismatch.shortest)] if mismatch.shortest else [],
        fields={
            "condition": mismatch.mode,
            "step": mismatch.step,
            "shortest_prompt": mismatch.prompt_tokens,
        },
    )
    return attributed(words, mismatch)
