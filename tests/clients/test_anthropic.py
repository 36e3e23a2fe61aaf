"""Anthropic's own client, which checks every reply against its types."""

import unittest
from typing import Any

import anthropic
import served
from served import CITY_SCHEMA, MODEL, QUESTION, WEATHER, WEATHER_QUESTION

ASKING: Any = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}]}


def client(key: str = served.KEY) -> anthropic.Anthropic:
    return anthropic.Anthropic(
        base_url=served.address(),
        api_key=key,
        max_retries=0,
        _strict_response_validation=True,
    )


class Messages(unittest.TestCase):
    def test_streamed_and_whole_replies_agree(self) -> None:
        request = {**ASKING, "system": "Answer briefly."}
        whole = client().messages.create(**request, max_tokens=30)
        self.assertIn("Paris", whole.content[0].text)
        self.assertEqual(whole.stop_reason, "end_turn")
        with client().messages.stream(**request, max_tokens=30) as stream:
            self.assertEqual("".join(stream.text_stream), whole.content[0].text)
            usage = stream.get_final_message().usage
        self.assertEqual(usage.output_tokens, whole.usage.output_tokens)
        self.assertEqual(
            usage.input_tokens + (usage.cache_read_input_tokens or 0),
            client().messages.count_tokens(**request).input_tokens,
        )

    def test_a_tool_round_trip(self) -> None:
        messages: Any = [{"role": "user", "content": WEATHER_QUESTION}]
        request: Any = {
            "model": MODEL,
            "messages": messages,
            "tools": [{"name": "weather", "input_schema": CITY_SCHEMA}],
            "max_tokens": 60,
        }
        required: Any = {"type": "any", "disable_parallel_tool_use": True}
        with client().messages.stream(**request, tool_choice=required) as stream:
            message = stream.get_final_message()
        self.assertEqual(message.stop_reason, "tool_use")
        (call,) = message.content
        assert call.type == "tool_use"
        self.assertEqual((call.name, call.input), ("weather", {"city": "Paris"}))

        result = {"type": "tool_result", "tool_use_id": call.id, "content": WEATHER}
        messages.append({"role": "assistant", "content": message.content})
        messages.append({"role": "user", "content": [result]})
        reply = client().messages.create(**request, tool_choice={"type": "none"})
        self.assertIn("23", reply.content[0].text)

    def test_models(self) -> None:
        self.assertEqual([model.id for model in client().models.list()], [MODEL])

    def test_errors(self) -> None:
        picture: Any = [{"role": "user", "content": [{"type": "image", "source": {}}]}]
        with self.assertRaisesRegex(anthropic.BadRequestError, r"content\[0\].*image"):
            client().messages.create(model=MODEL, messages=picture, max_tokens=1)
        with self.assertRaises(anthropic.AuthenticationError):
            client("wrong").messages.create(**ASKING, max_tokens=1)
