"""OpenAI's own client, which checks every reply against its types."""

import json
import math
import unittest
import warnings
from typing import Any, Literal

import openai
import pydantic
import served
from served import CITY_SCHEMA, MODEL, QUESTION, WEATHER, WEATHER_QUESTION

ASKING: Any = [{"role": "user", "content": QUESTION}]


def client(key: str = served.KEY, strict: bool = True) -> openai.OpenAI:
    """Not strict where OpenAI's own replies break the types: nulls, and base64."""
    return openai.OpenAI(
        base_url=f"{served.address()}/v1",
        api_key=key,
        max_retries=0,
        _strict_response_validation=strict,
    )


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Tokyo"]


class Chat(unittest.TestCase):
    def test_streamed_and_whole_replies_are_transformers(self) -> None:
        answers = served.transformers_answers()
        expected = answers["chat"]
        system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        request: Any = {
            "model": MODEL,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": answers["question"]},
            ],
            "max_completion_tokens": len(expected["tokens"]),
        }
        create = client().chat.completions.create
        whole = create(**request, logprobs=True, top_logprobs=2)
        self.assertEqual(whole.choices[0].message.content, expected["text"])
        self.assertEqual(whole.usage.prompt_tokens, len(expected["prompt"]))
        entries = whole.choices[0].logprobs.content
        for entry, ranked in zip(entries, expected["logprobs"], strict=True):
            self.assertAlmostEqual(entry.logprob, ranked[0][1], delta=0.05)

        usage: Any = {"include_usage": True}
        *chunks, last = create(**request, stream=True, stream_options=usage)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        self.assertEqual(text, expected["text"])
        self.assertEqual(last.usage.total_tokens, whole.usage.total_tokens)

    def test_a_tool_round_trip(self) -> None:
        function = {"name": "weather", "parameters": CITY_SCHEMA}
        messages: Any = [{"role": "user", "content": WEATHER_QUESTION}]
        request: Any = {
            "model": MODEL,
            "messages": messages,
            "tools": [{"type": "function", "function": function}],
            "parallel_tool_calls": False,
            "max_tokens": 60,
        }
        completions = client().chat.completions
        with completions.stream(**request, tool_choice="required") as stream:
            choice: Any = stream.get_final_completion().choices[0]
        self.assertEqual(choice.finish_reason, "tool_calls")
        (call,) = choice.message.tool_calls
        self.assertEqual(call.function.name, "weather")
        self.assertEqual(json.loads(call.function.arguments), {"city": "Paris"})

        result = {"role": "tool", "tool_call_id": call.id, "content": WEATHER}
        messages += [choice.message, result]
        reply = completions.create(**request, tool_choice="none")
        self.assertIn("23", reply.choices[0].message.content)

    def test_structured_output(self) -> None:
        reply = client().chat.completions.parse(
            model=MODEL, messages=ASKING, response_format=Capital, max_tokens=40
        )
        self.assertEqual(reply.choices[0].message.parsed, Capital(city="Paris"))

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as caught:
            client().chat.completions.create(model=MODEL, messages=ASKING, top_p=3)
        self.assertEqual(caught.exception.param, "top_p")
        with self.assertRaises(openai.AuthenticationError):
            client("wrong").models.list()


class Responses(unittest.TestCase):
    def test_streamed_and_whole_replies_agree(self) -> None:
        request: Any = {
            "model": MODEL,
            "instructions": "Answer briefly.",
            "input": QUESTION,
            "max_output_tokens": 30,
        }
        whole = client().responses.create(**request)
        self.assertIn("Paris", whole.output_text)
        with client().responses.stream(**request) as stream:
            deltas = [e.delta for e in stream if e.type == "response.output_text.delta"]
            self.assertEqual(stream.get_final_response().output_text, whole.output_text)
        self.assertEqual("".join(deltas), whole.output_text)

    def test_a_tool_round_trip(self) -> None:
        tool = {"type": "function", "name": "weather", "parameters": CITY_SCHEMA}
        items: Any = [{"role": "user", "content": WEATHER_QUESTION}]
        request: Any = {
            "model": MODEL,
            "input": items,
            "tools": [tool],
            "parallel_tool_calls": False,
            "max_output_tokens": 60,
        }
        with client().responses.stream(**request, tool_choice="required") as stream:
            (call,) = stream.get_final_response().output
        assert call.type == "function_call"
        self.assertEqual(json.loads(call.arguments), {"city": "Paris"})

        result = {"call_id": call.call_id, "output": WEATHER}
        items += [call, {"type": "function_call_output", **result}]
        reply = client().responses.create(**request, tool_choice="none")
        self.assertIn("23", reply.output_text)


class Others(unittest.TestCase):
    def setUp(self) -> None:
        # The client calls text completions deprecated, but harnesses need them.
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)

    def test_models(self) -> None:
        self.assertEqual([model.id for model in client().models.list()], [MODEL])
        self.assertEqual(client().models.retrieve(MODEL).id, MODEL)

    def test_a_completion_streams(self) -> None:
        request: Any = {"model": MODEL, "prompt": "1, 2, 3, 4,", "stop": " 7"}
        chunks = client(strict=False).completions.create(
            **request, max_tokens=20, stream=True
        )
        self.assertEqual("".join(chunk.choices[0].text for chunk in chunks), " 5, 6,")
        whole = client().completions.create(**request, max_tokens=20, logprobs=1)
        self.assertEqual(whole.choices[0].text, " 5, 6,")

    def test_an_echo_scores_the_prompt_as_transformers_does(self) -> None:
        expected = served.transformers_answers()["chat"]
        prompt = expected["prompt"] + expected["tokens"]
        reply: Any = client(strict=False).completions.create(
            model=MODEL, prompt=prompt, echo=True, logprobs=1, max_tokens=0
        )
        scores = reply.choices[0].logprobs.token_logprobs[len(expected["prompt"]) :]
        for score, ranked in zip(scores, expected["logprobs"], strict=True):
            self.assertAlmostEqual(score, ranked[0][1], delta=0.05)

    def test_embeddings(self) -> None:
        texts = ["The cat sleeps.", "The kitten naps.", "Invoice 4471 is overdue"]
        data = client(strict=False).embeddings.create(model=MODEL, input=texts).data
        cat, kitten, invoice = (entry.embedding for entry in data)
        self.assertEqual(len(cat), 576)
        self.assertAlmostEqual(math.hypot(*cat), 1, places=4)
        self.assertLess(math.dist(cat, kitten), math.dist(cat, invoice))
