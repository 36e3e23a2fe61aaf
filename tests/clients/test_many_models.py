"""Ollama's, OpenAI's and Anthropic's clients and an agent library, with Granite and MiniLM on one server."""

import json
import math
import unittest
from functools import cache
from typing import Any

import anthropic
import ollama
import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from served import (
    KEY,
    QUESTION,
    WEATHER,
    WEATHER_QUESTION,
    address_of_all,
    transformers_answers,
)

GRANITE = "ibm-granite/granite-4.0-350m"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat sat on the mat.", "A kitten lay on the rug.", "Prices rose in May."]
PARAMETERS: dict[str, object] = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
}
DESCRIPTION = "Get the current weather in a city."


def get_weather(city: str) -> str:
    """Get the current weather in a city.

    Args:
        city: The name of the city.
    """
    return WEATHER if "Paris" in city else f"There is no city {city}."


def add(first: int, second: int) -> int:
    """Add two numbers.

    Args:
        first: A number.
        second: Another number.
    """
    return first + second


@cache
def ollama_client() -> ollama.Client:
    return ollama.Client(address_of_all(), headers={"Authorization": f"Bearer {KEY}"})


def setUpModule() -> None:
    for name in (GRANITE, MINILM):
        reports = list(ollama_client().pull(f"hf.co/{name}", stream=True))
        assert reports[-1].status == "success", reports


class Ollama(unittest.TestCase):
    def test_both_models_are_listed_loaded_and_shown(self) -> None:
        client = ollama_client()
        names = {model.model for model in client.list().models}
        self.assertLessEqual({GRANITE, MINILM}, names)
        self.assertIn("tools", client.show(GRANITE).capabilities or [])
        self.assertEqual(client.show(MINILM).capabilities, ["embedding"])

        self.assertIn("Paris", client.generate(GRANITE, QUESTION).response or "")
        cat, kitten, prices = client.embed(MINILM, TEXTS).embeddings
        self.assertLess(math.dist(cat, kitten), math.dist(cat, prices))
        loaded = {model.model: model.context_length for model in client.ps().models}
        self.assertEqual(loaded, {GRANITE: 32768, MINILM: 256})

        client.generate(MINILM, keep_alive=0)
        self.assertEqual([model.model for model in client.ps().models], [GRANITE])
        with self.assertRaises(ollama.ResponseError) as caught:
            client.generate("granite-4.0-350", "Hi")
        self.assertEqual(caught.exception.status_code, 404)
        self.assertIn(GRANITE, caught.exception.error)

    def test_the_model_calls_a_tool_and_uses_its_result(self) -> None:
        client = ollama_client()
        messages = [ollama.Message(role="user", content=WEATHER_QUESTION)]
        asked = client.chat(GRANITE, messages, tools=[add, get_weather]).message
        (call,) = asked.tool_calls or []
        self.assertEqual(call.function.name, "get_weather")
        result = get_weather(**call.function.arguments)
        messages += [
            asked,
            ollama.Message(role="tool", content=result, tool_name="get_weather"),
        ]
        parts = client.chat(GRANITE, messages, tools=[add, get_weather], stream=True)
        self.assertIn("23", "".join(part.message.content or "" for part in parts))

    def test_a_format_and_a_suffix(self) -> None:
        client = ollama_client()
        reply = client.generate(GRANITE, QUESTION, format=PARAMETERS)
        self.assertEqual(json.loads(reply.response or "")["city"], "Paris")
        middle = client.generate(
            GRANITE,
            "def add(first, second):\n    total = ",
            suffix="\n    return total\n",
            options={"num_predict": 8},
        )
        self.assertIn("first + second", middle.response or "")


class Others(unittest.TestCase):
    def test_granite_gives_the_probabilities_of_transformers(self) -> None:
        client = openai.OpenAI(base_url=f"{address_of_all()}/v1", api_key=KEY)
        for name in ("continuation", "call"):
            expected = transformers_answers("granite")[name]
            prompt = expected["prompt"] + expected["tokens"]
            reply: Any = client.completions.create(
                model=GRANITE, prompt=prompt, echo=True, logprobs=1, max_tokens=0
            )
            scores = reply.choices[0].logprobs.token_logprobs[len(expected["prompt"]) :]
            for score, ranked in zip(scores, expected["logprobs"], strict=True):
                self.assertAlmostEqual(score, ranked[0][1], delta=0.05)

    def test_openai_streams_arguments_and_embeds(self) -> None:
        client = openai.OpenAI(base_url=f"{address_of_all()}/v1", api_key=KEY)
        chunks = client.chat.completions.create(
            model=GRANITE,
            messages=[{"role": "user", "content": WEATHER_QUESTION}],
            tools=[
                {
                    "type": "function",
                    "function": {"name": "get_weather", "parameters": PARAMETERS},
                }
            ],
            stream=True,
        )
        calls = [
            call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []
        ]
        parts = [call.function.arguments or "" for call in calls if call.function]
        self.assertGreater(len(parts), 2)
        self.assertEqual(json.loads("".join(parts)), {"city": "Paris"})
        reply = client.embeddings.create(model=MINILM, input=TEXTS)
        self.assertEqual([len(item.embedding) for item in reply.data], [384] * 3)

    def test_anthropic_streams_a_call(self) -> None:
        client = anthropic.Anthropic(base_url=address_of_all(), api_key=KEY)
        with client.messages.stream(
            model=GRANITE,
            max_tokens=64,
            messages=[{"role": "user", "content": WEATHER_QUESTION}],
            tools=[
                {
                    "name": "get_weather",
                    "description": DESCRIPTION,
                    "input_schema": PARAMETERS,
                }
            ],
        ) as stream:
            message = stream.get_final_message()
        inputs = [block.input for block in message.content if block.type == "tool_use"]
        self.assertEqual(inputs, [{"city": "Paris"}])
        self.assertEqual(message.stop_reason, "tool_use")

    def test_an_agent_chooses_a_tool_and_uses_its_result(self) -> None:
        for kind in (OpenAIChatModel, OpenAIResponsesModel):
            with self.subTest(kind.__name__):
                provider = OpenAIProvider(f"{address_of_all()}/v1", api_key=KEY)
                agent = Agent(kind(GRANITE, provider=provider))
                agent.tool_plain(add)
                agent.tool_plain(get_weather)
                self.assertIn("23", agent.run_sync(WEATHER_QUESTION).output)
