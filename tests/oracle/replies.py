"""Has transformers render replies with each template of a folder, for Sconce to read back.

python tests/oracle/replies.py FOLDER > cases.json
python tests/oracle/replies.py --remake    # tests/fixtures/replies/cases.json
"""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import jinja2.sandbox
from templates import FIXTURES, TOKENIZER, Json, tool

# Two of Kimi's templates append to a list, which transformers forbids.
jinja2.sandbox.modifies_known_mutable = lambda obj, attr: False

QUESTION = {"role": "user", "content": "Light it."}
CONTENT = "It is lit,\n\nas  you see: <b> 灯"
THOUGHT = "Which lamp?\n\nThe {old} one."
ENDS = re.compile(
    r"\s*(<\|(im_end|ifm\|im_end|eot|eot_id|eom_id|end_of_text|end_of_msg|role_end|call|calls"
    r"|return|END_OF_TURN_TOKEN|content_model_end_sampling)\|>|</s>|<seed:eos>|<sep>|<turn\|>"
    r"|<\|tool_response>|<end_of_(turn|sentence)>|\[e~\[|<SPECIAL_12>|</assistant>"
    r"|<｜(end▁of▁sentence|hy_eos:opensource)｜>|<\|message_sep\|>(?!\s*function)"
    r"|<\|end\|>(?!<\|(start|begin)\|>)|<\|START_OF_TURN_TOKEN\|>|$)"
)
TAG = re.compile(r"<\|\"\|>|<[^<>\[\]\s\"=]+>|\[[A-Z_/]+\]")
# Reasoning that a prompt opens, and that a past turn may lack.
OPENED = {
    "<think>": "</think>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "reasoning steps:": "[BEGIN FINAL RESPONSE]",
}
TYPES = {"room": "string", "note": "string", "level": "number", "on": "boolean"}
PROPERTIES: Json = {key: {"type": kind} for key, kind in TYPES.items()} | {
    "hours": {"type": "array", "items": {"type": "integer"}},
    "names": {"type": "array", "items": {"type": "string"}},
    "timer": {
        "type": "object",
        "properties": {"timer": {"type": "string", "description": "Its name"}},
    },
    "until": {"type": "integer"},
}
TOOLS = [
    tool(
        "light",
        "Lights a lamp.",
        {key: part | {"description": key} for key, part in sorted(PROPERTIES.items())},
        [],
    ),
    tool("net.ping-2", "Checks the line.", {}, []),
]
ARGUMENTS: Json = {
    "hours": [1, 2],
    "level": -0.5,
    "names": ["12", 'it\'s "a"\n'],
    "on": True,
    "room": "café",
    "timer": {"timer": "007"},
}
STRINGS = ["", "42", "true", "null", '{"a": [1]}', "  a \n", "\n\na\n\n", "a='"]
STRINGS += ["say \"a\", 'b' \\n C:\\ é\t<&>", "f('a', b='c'), g(\"d\")]", "]]>"]


def light(arguments: Json) -> Json:
    return {"name": "light", "arguments": arguments}


def shapes(reply: Json) -> Iterator[Json]:
    """The messages that templates want for a reply, the usual one first."""
    text, thought = reply.get("content", ""), reply.get("reasoning", "")
    parts = [{"type": "thinking", "thinking": thought}, {"type": "text", "text": text}]
    contents = [text, *([parts] if thought else []), *([] if text else [None])]
    for content, is_text in itertools.product(contents, [False, True]):
        message: Json = {"role": "assistant", "content": content}
        message["reasoning_content"] = thought
        if thought:
            message |= {"reasoning": thought, "thinking": thought}
        for number, call in enumerate(reply.get("calls", [])):
            as_text = {"arguments": json.dumps(call["arguments"])} if is_text else {}
            message.setdefault("tool_calls", []).append(
                {
                    "id": f"a1b2c3d4{number}",
                    "type": "function",
                    "function": call | as_text,
                }
            )
        yield message


def render(source: str, answers: list[Json], thinks: bool) -> str | None:
    """What follows the question."""
    try:
        text = TOKENIZER.apply_chat_template(
            [QUESTION, *answers],
            tools=TOOLS,
            chat_template=source,
            add_generation_prompt=not answers,
            tokenize=False,
            enable_thinking=thinks,
            functions=json.dumps(TOOLS),
            datetime="",
        )
    except Exception:  # noqa: BLE001  # A template can raise anything.
        return None
    return str(text).rpartition(QUESTION["content"])[2]


def continuation(prompt: str, turn: str) -> str:
    """What a model has to write after `prompt` to mean `turn`."""
    shared = os.path.commonprefix([prompt, turn])
    if shared != prompt:
        shared = re.sub(r"[^>\s]*\Z", "", shared)
    extra, text = prompt[len(shared) :], turn[len(shared) :]
    # The prompt has gone further than the past turn, or another way to the same place.
    for last in TAG.findall(extra)[-1:]:
        text = text.partition(last)[2] if last in text[:60] else text
    if extra.startswith("model\n"):
        text = text.removeprefix("assistant\n")
    for opener, closer in OPENED.items():
        if prompt.rstrip().endswith(opener) and closer not in text:
            return closer + text
    return text


def case(source: str, reply: Json) -> Json | None:
    """The reply's text, and those of its parts that the template shows."""
    found = []
    has_reasoning = "reasoning" in reply
    for message, thinks in itertools.product(
        shapes(reply), [has_reasoning, not has_reasoning]
    ):
        prompt, turn = render(source, [], thinks), render(source, [message], thinks)
        if prompt is None or turn is None or "'type': 'thinking'" in turn:
            continue
        text = ENDS.split(continuation(prompt, turn), maxsplit=1)[0]
        shown = {key: reply.get(key, "") for key in ["content", "reasoning"]}
        shown = {key: part for key, part in shown.items() if part and part in text}
        # gpt-oss's template makes reasoning of the text before a call.
        if f"analysis<|message|>{CONTENT}" in text:
            shown["reasoning"] = shown.pop("content")
        calls = [call for call in reply.get("calls", []) if call["name"] in text]
        shown |= {"calls": calls} if calls else {}
        rank = (bool(calls), len(shown), turn.startswith(prompt))
        found.append((rank, {"thinks": thinks, "text": text} | shown))
        if rank[1:] == (len(reply), True):
            break
    best = max(found, key=lambda entry: entry[0], default=None)
    return best[1] if best and best[0][1] else None


def cases(source: str) -> Json:
    two = [light(ARGUMENTS), {"name": "net.ping-2", "arguments": {}}]
    replies: dict[str, Json] = {
        "content": {"content": CONTENT},
        "reasoning": {"reasoning": THOUGHT, "content": CONTENT},
        "call": {"calls": two[:1]},
        "no arguments": {"calls": two[1:]},
        "two calls": {"calls": two},
        "plain calls": {"calls": [light({"level": 2, "room": "Hall"}), two[1]]},
        "content and call": {"content": CONTENT, "calls": [light({"room": "Hall"})]},
        "reasoning and call": {"reasoning": THOUGHT, "calls": two[:1]},
        "all": {"reasoning": THOUGHT, "content": CONTENT, "calls": two},
    }
    if plain := case(source, {"calls": [light({"room": "Attic"})]}):
        call = re.split("|".join(map(re.escape, OPENED.values())), plain["text"])[-1]
        after = call.partition("Attic")[2]
        listed = " and ".join(dict.fromkeys(TAG.findall(after)))
        own = {"tags": f"{listed}.", "end": f"a{after} b", "call": f"{call} b"}
        strings = {repr(text): text for text in STRINGS} | own
        for name, text in strings.items():
            reply = {"calls": [light({"note": text, "room": text})]}
            found = case(source, reply)
            # No reply holds a value that ends the turn, or that the template alters.
            ends = "<|message_sep|>" in text
            if found and not ends and "< |" not in found["text"]:
                replies[f"value {name}"] = reply
        empty = case(source, {"calls": [light({"until": None})]})
        if empty and "until" in empty["text"]:
            replies["null"] = {"calls": [light({"until": None})]}
    made = {name: case(source, reply) for name, reply in replies.items()}
    made = {name: found for name, found in made.items() if found}
    tags = {
        tag for found in made.values() if found for tag in TAG.findall(found["text"])
    }
    # No vocabulary has tokens for these.
    words = ["b", "&", "light", "net.ping-2", *PROPERTIES]
    tags = {tag for tag in tags if tag.strip("</>") not in words}
    return {"source": source, "tags": sorted(tags), "cases": made}


def all_cases(paths: list[Path]) -> Json:
    templates = {path.stem: cases(path.read_text(encoding="utf-8")) for path in paths}
    return {"question": QUESTION, "tools": TOOLS, "templates": templates}


def remake() -> None:
    folders = [FIXTURES / "templates", FIXTURES / "replies"]
    made = all_cases([path for it in folders for path in sorted(it.glob("*.jinja"))])
    for template in made["templates"].values():
        del template["source"]
    (FIXTURES / "replies" / "cases.json").write_text(json.dumps(made) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--remake"]:
            remake()
        case [folder]:
            json.dump(all_cases(sorted(Path(folder).glob("*.jinja"))), sys.stdout)
        case _:
            sys.exit(__doc__)
