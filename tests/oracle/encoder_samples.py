"""The texts that embedding models and rerankers are checked on."""

TEXTS = [
    "A sconce holds a lamp on the wall.",
    "lamp",
    "I'm sure it's LIT; they're not, we've seen 333 Candles on the café wall!",
    "Лампа 壁の燭台",
]
QUERY = "Is the lamp lit?"
# Longer than any tiny model reads.
LONG_TEXT = " ".join(TEXTS * 24)

AWKWARD = [
    "",
    " ",
    "  a lamp \t on\r\nthe\u00a0wall\u3000 ",
    "Caf\u00e9 cafe\u0301 NA\u00cfVE \u0130stanbul \u039f\u0394\u039f\u03a3 stra\u00dfe",
    "\ufb01ne \uff21\uff42\uff43 \u00bd \u2460 \uff76\uff9e \u1100\u1161 \ud55c",
    "a\x00b\x07c\u200bd\u00ade\ufffdf\ue000g\x0bh\x85i",
    "don\u2019t \u201cquote\u201d\u2014dash\u2026 $5+x^2 a_b ##ing \u00bfqu\u00e9?",
    "壁の燭台に灯a\U00020000b 👩‍👩‍👧👍🏽 𓂀∮ दीवार पर",
    "a\u2581b \u2581lamp \u2581\u2581",
    "a" * 100 + " " + "a" * 101 + " " + "\u00df" * 100,
    "[CLS] a [SEP][MASK] [sep] [UNK] <s>b</s> <unk> <mask> c",
    "Sconces SCONCE newword NewWord",
]

REAL_QUERY = "How do I mount a lamp on a wall?"
REAL_TEXTS = [
    "A sconce is a light fixture that is fixed to a wall with two screws and a bracket.",
    "Turn off the power, drill two holes, and hang the fitting on its mounting plate.",
    "The lighthouse keeper climbed the stairs every evening to light the lamp.",
    "Interest rates were left unchanged on Thursday, the central bank said.",
    "Eine Wandleuchte wird mit zwei Schrauben befestigt. 壁にランプを取り付ける。",
    'fn main() { println!("Hello, world!"); } // naïve café 🙂',
    " ".join(f"Step {step}: tighten screw number {step * 7}." for step in range(1, 21)),
]
REAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
REAL_MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
    "ms_marco": REAL_RERANKER,
    "xlm_roberta": "FacebookAI/xlm-roberta-base",
}
