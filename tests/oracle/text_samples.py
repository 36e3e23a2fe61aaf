"""The texts, conversations and templates behind the fixtures of text_fixtures.py."""

# The vocabularies are trained on these, so each kind of run has merges that a wrong split would use.
TEXTS = [
    "",
    " ",
    "A sconce holds a lamp on the wall.",
    " a lamp  on   the    wall     ",
    "one\ntwo\n\nthree \n \n\n  four\r\nfive\t\tsix.\n/seven!\n\n",
    "1 22 333 4444 55555 3.14159 1,000,000 x86 ٣٤٥ ½²",
    "I'm sure it's lit; they're not, we've seen, she'll say I'D SAID DON'T 'tis",
    "camelCase HTTPServer snake_case a.b(c) #include <wall> x+=1 $5 `q` //path/to",
    "壁の燭台に灯をともす。墙上的灯亮了，벽에 등불 12個",
    "🕯️ lit 👩‍👩‍👧 👍🏽!! café naïve Лампа दीवार पर दीया",
    "no\u00a0break\u3000\u3000wide\u2028line",
]

# Not trained on: these need byte fallback, normalizing, or a token that no merge reaches.
UNSEEN_TEXTS = ["𓂀 ∮ \x00\x7f\xad", "cafe\u0301", "zqxj"]

NEWLINE_RUNS = ["a" + "\n" * count + "b" for count in range(1, 41)]

CONVERSATIONS = [
    [("user", "Is the lamp lit?")],
    [
        ("system", "Be brief."),
        ("user", "  a lamp\n"),
        ("assistant", "<think>hm</think>It's lit."),
        ("user", "壁 🕯️ 333"),
    ],
]

HEADER_TEMPLATE = """\
{{- bos_token }}
{%- for message in messages %}
    {% if message.role == 'assistant' %}
        {% generation %}
<|start|>assistant
{{ message.content.split('</think>')[-1].strip() }}{{ eos_token }}
        {%- endgeneration %}
    {% else %}
<|start|>{{ message['role'] }}
{{ message.content | trim }}{{ eos_token }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt and tools is none %}<|start|>assistant
{% endif %}
"""

PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' + m.content + eos_token + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)

JINJA_SNIPPETS = [
    """{{ {"z": "<é&'", "a": [1, 2]} | tojson }}""",
    """{{ {"z": "é🕯\\n\\"\\u007f", "a": none, "m": true} | tojson(sort_keys=true, ensure_ascii=true) }}""",
    """{{ {"a": [1, {}, []], "b": {"c": 1.0}} | tojson(indent=2) }}""",
    """{{ {"a": [1, 2], 3: false} | tojson(separators=(",", ":")) }}""",
    """{{ [0.1, 0.0001, 0.00001, 1e15, 1e16, -2.5e100] | tojson }}""",
    """{{ none }} {{ true }} {{ " a b ".strip().split(" ") | join("<") }} {{ "ab".startswith("a") }}""",
    "{% for i in range(9) %}\r\n  {% if i == 2 %}{% break %}{% endif %}\r\n{{ i }}\r\n{% endfor %}\r\n",
    """{% for key, value in {"b": 1, "a": 2}.items() %}{{ key }}{{ value }}{% endfor %}""",
    """{{ none is iterable }} {{ [] is iterable }} {{ "a" is iterable }} {{ 1 is iterable }}""",
    """{{ strftime_now("%d %b %Y") | length }}""",
]
