"""Compares `sconce template` with transformers, byte for byte, over a folder of chat templates.

python tests/oracle/templates.py SCONCE FOLDER
python tests/oracle/templates.py --remake    # tests/fixtures/templates/prompts.json
"""

import copy
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

FIXTURES = Path(__file__).parent.parent / "fixtures"
VOCABULARY = FIXTURES / "text" / "qwen2"
TOKENIZER = PreTrainedTokenizerFast.from_pretrained(VOCABULARY)


def turn(role: str, content: str | None, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def call(call_id: str, name: str, arguments: Json) -> Json:
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


def tool(name: str, description: str, properties: Json, required: list[str]) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": parameters,
        },
    }


PROPERTIES: Json = {
    "room": {
        "type": "string",
        "description": "Where, such as \"café\" or <hall> & 'attic'",
    },
    "level": {"type": "number", "description": "How bright", "default": 0.5},
    "colour": {
        "type": "string",
        "description": "Its tint",
        "enum": ["warm", "cold"],
        "default": "warm",
    },
    "hours": {"type": "array", "description": "When", "items": {"type": "integer"}},
    "timer": {
        "type": "object",
        "description": "Off again",
        "properties": {"on": {"type": "boolean"}},
    },
}
TOOLS = [
    tool("light", "Lights a lamp.", PROPERTIES, ["room"]),
    tool("ping", "Checks the line.", {}, []),
]
ARGUMENTS: Json = {
    "room": 'café "a"\n<b>',
    "level": 1e-07,
    "hours": [1, 2],
    "timer": {"on": True, "by": None, "is": "it's\t\xa0\u200be\u0301"},
}
USER = turn("user", " Light the lamp, s'il vous plaît. 灯\n")
CALLS = [call("a1b2c3d4e", "light", ARGUMENTS), call("f5g6h7i8j", "ping", {})]
RESULTS = [
    turn("tool", '{"lit": true}', tool_call_id="a1b2c3d4e"),
    turn("tool", "pong", tool_call_id="f5g6h7i8j", name="ping"),
]
DIALOGUE = [USER, turn("assistant", "It is lit.\n"), turn("user", "Thanks")]

REQUESTS: dict[str, Json] = {
    "user": {"messages": [USER]},
    "system": {"messages": [turn("system", "Be brief. "), *DIALOGUE]},
    "closed": {"messages": DIALOGUE[:2], "add_generation_prompt": False},
    "continued": {"messages": [USER, turn("assistant", "It is ")]},
    "tools": {"messages": [turn("system", "Be brief."), USER], "tools": TOOLS},
    "call": {
        "messages": [USER, turn("assistant", None, tool_calls=CALLS[:1]), RESULTS[0]],
        "tools": TOOLS,
    },
    "two calls": {
        "messages": [
            USER,
            turn("assistant", "On it.", tool_calls=CALLS),
            *RESULTS,
            *DIALOGUE[1:],
        ],
        "tools": TOOLS,
    },
    "reasoned call": {
        "messages": [
            USER,
            turn("assistant", "", reasoning_content="Hm.", tool_calls=CALLS[1:]),
            RESULTS[1],
        ],
        "tools": TOOLS,
    },
    "reasoning": {
        "messages": [USER, turn("assistant", "Lit.", reasoning_content="Hm."), USER]
    },
    "inline reasoning": {
        "messages": [USER, turn("assistant", "<think>\nHm.\n</think>\n\nLit."), USER]
    },
    "thinking on": {
        "messages": [USER],
        "chat_template_kwargs": {"enable_thinking": True},
        "reasoning_effort": "high",
    },
    "thinking off": {
        "messages": DIALOGUE,
        "chat_template_kwargs": {"enable_thinking": False},
    },
}


def as_template_wants(message: Json, source: str) -> Json:
    """What a user of transformers has to do to an OpenAI message."""
    message = copy.deepcopy(message)
    message["content"] = message["content"] or ""
    for past in message.get("tool_calls", []):
        past["function"]["arguments"] = json.loads(past["function"]["arguments"])
    reasoning = message.get("reasoning_content")
    if reasoning and "[THINK]" in source and "'thinking'" in source:
        message["content"] = [
            {"type": "thinking", "thinking": reasoning},
            {"type": "text", "text": message["content"]},
        ]
    return message


def reference(source: str, request: Json) -> str | None:
    """None if transformers fails."""
    continues = (
        request["messages"][-1]["role"] == "assistant"
        and "add_generation_prompt" not in request
    )
    variables = request.get("chat_template_kwargs", {}) | {
        key: request[key] for key in request.keys() & {"reasoning_effort"}
    }
    try:
        prompt = TOKENIZER.apply_chat_template(
            [as_template_wants(message, source) for message in request["messages"]],
            tools=request.get("tools"),
            chat_template=source,
            add_generation_prompt=request.get("add_generation_prompt", not continues),
            continue_final_message=continues,
            tokenize=False,
            **variables,
        )
    except Exception:  # noqa: BLE001  # A template can raise anything.
        return None
    return str(prompt)


def difference(sconce: str, template: Path, request: Json, expected: str) -> str | None:
    command = [
        sconce,
        "template",
        "-",
        "-m",
        str(VOCABULARY),
        "--chat-template-file",
        str(template),
    ]
    done = subprocess.run(
        command, input=json.dumps(request).encode(), capture_output=True, check=False
    )
    if done.returncode:
        return done.stderr.decode().strip()
    found = done.stdout.decode()
    if found == expected:
        return None
    at = next(
        (
            at
            for at, pair in enumerate(zip(found, expected, strict=False))
            if pair[0] != pair[1]
        ),
        min(len(found), len(expected)),
    )
    around = slice(max(at - 20, 0), at + 40)
    return f"{found[around]!r}, not {expected[around]!r}"


def compare(sconce: str, folder: Path) -> bool:
    counts: Counter[str] = Counter()
    for template in sorted(folder.glob("*.jinja")):
        source = template.read_text(encoding="utf-8")
        for name, request in REQUESTS.items():
            expected = reference(source, request)
            if expected is None:
                counts["refused by transformers"] += 1
            elif problem := difference(sconce, template, request, expected):
                counts["different"] += 1
                print(f"{template.name}, {name}: {problem}")
            else:
                counts["equal"] += 1
    print(dict(counts))
    return counts["equal"] > 0 and counts["different"] == 0


def remake() -> None:
    folder = FIXTURES / "templates"
    prompts = {}
    for template in sorted(folder.glob("*.jinja")):
        rendered = {
            name: reference(template.read_text(encoding="utf-8"), request)
            for name, request in REQUESTS.items()
        }
        prompts[template.stem] = {
            name: prompt for name, prompt in rendered.items() if prompt is not None
        }
    (folder / "prompts.json").write_text(
        json.dumps({"requests": REQUESTS, "prompts": prompts}) + "\n"
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--remake"]:
            remake()
        case [sconce, folder]:
            sys.exit(not compare(sconce, Path(folder)))
        case _:
            sys.exit(__doc__)
