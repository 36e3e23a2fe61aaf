"""The tiny models that embed and rerank, and for each the features that its answers must depend on."""

from functools import partial

import encoder_vocabularies as vocabularies
import numpy as np
from checkpoint import Config
from tiny_encoder import (
    NORMALIZE,
    Edit,
    Switch,
    TinyEncoder,
    dense,
    flagged_pooling,
    modules,
    other_pooling,
    pooling,
    prompts,
)
from tiny_model import changing, scaling

SMALL: Config = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "max_position_embeddings": 96,
}
BERT: Config = SMALL | {"model_type": "bert", "layer_norm_eps": 0.01}
ROBERTA: Config = BERT | {
    "model_type": "xlm-roberta",
    "type_vocab_size": 1,
    "pad_token_id": 1,
}
MODERN: Config = SMALL | {
    "model_type": "modernbert",
    "num_hidden_layers": 4,
    "local_attention": 6,
    "global_attn_every_n_layers": 3,
    "global_rope_theta": 500.0,
    "local_rope_theta": 10.0,
    "norm_eps": 1e-5,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
    **dict.fromkeys(["cls_token_id", "sep_token_id"]),
}
DECODER: Config = SMALL | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}
QWEN3: Config = DECODER | {"model_type": "qwen3", "rope_theta": 100.0}
ONE_LABEL: Config = {"id2label": {"0": "LABEL_0"}}

UNCASED = partial(vocabularies.word_piece, lowercase=True)
CLOSED = partial(vocabularies.decoder, "$A <|endoftext|>")
FRAMED = partial(vocabularies.decoder, "<|im_start|> $A <|im_end|>")

POSITIONS: dict[str, Switch] = {
    "positions": changing(
        "position_embeddings.weight", lambda rows: np.roll(rows, 1, 0)
    )
}
TYPES: dict[str, Switch] = {"token types": scaling("token_type_embeddings.weight", 0)}
NORM_BIASES: dict[str, Switch] = {
    "norm biases": scaling(("Norm.bias", "norm.bias"), 0),
}
MODERN_FEATURES: dict[str, Switch] = {
    "window no shorter": {"local_attention": 4},
    "window no longer": {"local_attention": 8},
    "order of layers": {"global_attn_every_n_layers": 2},
    "global base": {"global_rope_theta": 10.0},
    "local base": {"local_rope_theta": 500.0},
    "gate before up": changing("Wi.weight", lambda rows: np.roll(rows, 24, 0)),
}
# Then attention is selective, and its result large beside the residual.
SHARP = (scaling(("Wqkv.weight", "q_proj.weight", "o_proj.weight"), 1.5),)

INSTRUCTION = (
    "Given a web search query, retrieve relevant passages that answer the query"
)
# It gives Qwen3-Reranker's prompt.
PAIR_TEMPLATE = """\
{% macro said(role) %}{% for m in messages if m.role == role %}{{ m.content }}{% endfor %}{% endmacro %}
<|im_start|>system
Judge whether the Document meets the requirements based on the Query and the Instruct provided. \
Note that the answer can only be "yes" or "no".<|im_end|>
<|im_start|>user
<Instruct>: {{ said("system") }}
<Query>: {{ said("query") }}
<Document>: {{ said("document") }}<|im_end|>
<|im_start|>assistant
<think>

</think>


"""
ANSWER_IDS = vocabularies.decoder(None).tokenizer.get_vocab()
ANSWERS: Config = {
    "true_token_id": ANSWER_IDS["yes"],
    "false_token_id": ANSWER_IDS["no"],
}
TEXT_LOGITS = {"method": "forward", "method_output_name": "logits"}

TINY_ENCODERS = {
    "bert": TinyEncoder(
        BERT | {"architectures": ["BertModel"]},
        UNCASED,
        POSITIONS
        | TYPES
        | NORM_BIASES
        | other_pooling("cls")
        | {
            "epsilon": {"layer_norm_eps": 0.2},
            "query biases": scaling("query.bias", 0),
            "attention both ways": {"is_decoder": True},
            "longest text": Edit("sentence_bert_config.json", {"max_seq_length": 8}),
            "pooling without the prompt": Edit(
                "1_Pooling/config.json", {"include_prompt": True}
            ),
        },
        modules(pooling("mean", include_prompt=False), NORMALIZE)
        | prompts(query="the wall: ")
        | {"sentence_bert_config.json": {"max_seq_length": 64}},
        subtle={"exact GELU": {"hidden_act": "gelu_new"}},
        tuning=(scaling("query.bias", 4),),
    ),
    "bert_dense": TinyEncoder(
        BERT | {"architectures": ["BertForMaskedLM"], "hidden_act": "gelu_new"},
        partial(vocabularies.word_piece, lowercase=False),
        other_pooling("mean")
        | {
            "lower case": Edit("sentence_bert_config.json", {"do_lower_case": False}),
            "default prompt": Edit(
                "config_sentence_transformers.json", {"default_prompt_name": None}
            ),
            "tanh": Edit(
                "2_Dense/config.json", dense(32, 20, plain=True)[1] | {"bias": True}
            ),
            "dense bias": scaling("linear.bias", 0),
        },
        modules(flagged_pooling("cls_token"), dense(32, 20, plain=False))
        | prompts("document", query="lit? ", document="on the wall ")
        | {"sentence_bert_config.json": {"do_lower_case": True}},
        subtle={"GELU with tanh": {"hidden_act": "gelu"}},
        renames={"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"},
        converts=False,
        in_llama_cpp=False,
    ),
    "bert_reranker": TinyEncoder(
        BERT | ONE_LABEL | {"architectures": ["BertForSequenceClassification"]},
        UNCASED,
        {
            "second token type": changing(
                "token_type_embeddings.weight", lambda rows: rows[[0, 0]]
            ),
            "pooler's bias": scaling("pooler.dense.bias", 0),
            "classifier's bias": scaling("classifier.bias", 0),
        },
        converts=False,
        not_in_llama_cpp="second token type",
    ),
    "xlm_roberta": TinyEncoder(
        ROBERTA | {"architectures": ["XLMRobertaModel"]},
        vocabularies.unigram,
        POSITIONS | TYPES | other_pooling("mean"),
        modules(flagged_pooling("cls_token"), NORMALIZE)
        | {"sentence_bert_config.json": {"max_seq_length": 94}},
    ),
    "xlm_roberta_reranker": TinyEncoder(
        ROBERTA
        | ONE_LABEL
        | {"architectures": ["XLMRobertaForSequenceClassification"]},
        vocabularies.unigram,
        POSITIONS | {"classifier's bias": scaling("classifier.dense.bias", 0)},
    ),
    "nomic_bert": TinyEncoder(
        SMALL
        | {
            "architectures": ["NomicBertModel"],
            "model_type": "nomic_bert",
            "max_position_embeddings": 2048,
            "layer_norm_eps": 0.01,
            "rope_theta": 50.0,
            # The released models' other keys.
            "n_positions": 8192,
            "activation_function": "swiglu",
            "rotary_emb_fraction": 1.0,
            "rotary_emb_scale_base": None,
            **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
            **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
        },
        UNCASED,
        TYPES
        | NORM_BIASES
        | {
            "RoPE base": {"rope_theta": 1000.0},
            "epsilon": {"layer_norm_eps": 0.2},
            "sign of the gate": scaling("gate_proj.weight", -1),
        },
        modules(flagged_pooling("mean_tokens"))
        | {"sentence_bert_config.json": {"max_seq_length": 80}},
        older_keys={
            "hidden_size": "n_embd",
            "intermediate_size": "n_inner",
            "num_attention_heads": "n_head",
            "num_hidden_layers": "n_layer",
            "layer_norm_eps": "layer_norm_epsilon",
            "max_position_embeddings": "max_trained_positions",
            "rope_theta": "rotary_emb_base",
        },
        tuning=SHARP,
    ),
    "modern_bert": TinyEncoder(
        MODERN | {"architectures": ["ModernBertModel"]},
        vocabularies.modern_bert,
        MODERN_FEATURES,
        modules(pooling("mean"), NORMALIZE),
        subtle={"exact GELU": {"hidden_activation": "gelu_new"}},
    ),
    "modern_bert_reranker": TinyEncoder(
        MODERN
        | ONE_LABEL
        | {
            "architectures": ["ModernBertForSequenceClassification"],
            "classifier_pooling": "mean",
        },
        vocabularies.modern_bert,
        {
            "pooling": {"classifier_pooling": "cls"},
            "head's activation": {"classifier_activation": "tanh"},
            "head's norm": changing("head.norm.weight", np.ones_like),
        },
    ),
    "modern_bert_biases": TinyEncoder(
        MODERN
        | ONE_LABEL
        | dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias"], True)
        | {
            "architectures": ["ModernBertForSequenceClassification"],
            "num_hidden_layers": 2,
            "hidden_activation": "silu",
            "classifier_activation": "silu",
            "classifier_bias": True,
        },
        vocabularies.modern_bert,
        NORM_BIASES
        | {
            "pooling": {"classifier_pooling": "mean"},
            "gate": {"hidden_activation": "gelu"},
            "head's activation": {"classifier_activation": "gelu"},
            "attention's biases": scaling("Wqkv.bias", 0),
        },
        converts=False,
        in_llama_cpp=False,
    ),
    "embedding_gemma": TinyEncoder(
        DECODER
        | {
            "architectures": ["Gemma3TextModel"],
            "model_type": "gemma3_text",
            "num_hidden_layers": 6,
            "use_bidirectional_attention": True,
            "sliding_window": 6,
            "query_pre_attn_scalar": 16,
            "rope_theta": 500.0,
            "rope_local_base_freq": 10_000.0,
        },
        FRAMED,
        {
            "attention both ways": {"use_bidirectional_attention": False},
            "window no shorter": {"sliding_window": 4},
            "window no longer": {"sliding_window": 8},
            "global base": {"rope_theta": 2.0},
            "sign of a dense module": scaling("3_Dense/linear.weight", -1),
        },
        modules(
            flagged_pooling("mean_tokens"),
            dense(32, 48, plain=True),
            dense(48, 32, plain=True),
            NORMALIZE,
        )
        | prompts(query="task: search | query: "),
        tuning=(changing("norm.weight", lambda values: values - 1),),
    ),
    "qwen3_embedding": TinyEncoder(
        QWEN3 | {"architectures": ["Qwen3ForCausalLM"]},
        CLOSED,
        other_pooling("mean") | {"causal attention": {"is_causal": False}},
        modules(flagged_pooling("lasttoken"), NORMALIZE) | prompts(query="Query:"),
        renames={"model.": ""},
    ),
    "qwen3_reranker": TinyEncoder(
        QWEN3 | {"architectures": ["Qwen3ForCausalLM"], "max_position_embeddings": 400},
        partial(vocabularies.decoder, None),
        {
            "instruction": Edit(
                "config_sentence_transformers.json", {"prompts": {"query": "lamp"}}
            ),
            "token for no": Edit("1_LogitScore/config.json", {"false_token_id": 7}),
        },
        modules(("LogitScore", ANSWERS))
        | {
            "README.md": "# Qwen3-Reranker, tiny and random\n",
            "chat_template.jinja": PAIR_TEMPLATE,
            "config_sentence_transformers.json": {
                "model_type": "CrossEncoder",
                "prompts": {"query": INSTRUCTION},
                "default_prompt_name": "query",
            },
            "sentence_bert_config.json": {
                "transformer_task": "text-generation",
                "modality_config": {
                    "text": TEXT_LOGITS,
                    "message": TEXT_LOGITS | {"format": "flat"},
                },
                "module_output_name": "causal_logits",
            },
        },
        # The pair lies far from the last token.
        tuning=(scaling(("q_norm.weight", "o_proj.weight"), 3),),
    ),
    "qwen3_classifier": TinyEncoder(
        QWEN3
        | ONE_LABEL
        | {
            "architectures": ["Qwen3ForSequenceClassification"],
            "pad_token_id": ANSWER_IDS["<|endoftext|>"],
        },
        partial(vocabularies.decoder, None),
        {"causal attention": {"is_causal": False}},
        converts=False,
        in_llama_cpp=False,
    ),
    "llama_bidirectional": TinyEncoder(
        DECODER
        | {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "head_dim": 8,
            "is_causal": False,
        },
        FRAMED,
        {"attention both ways": {"is_causal": True}},
        modules(pooling("mean")),
    ),
    "mistral_bidirectional": TinyEncoder(
        DECODER
        | {
            "architectures": ["MistralModel"],
            "model_type": "mistral",
            "is_causal": False,
            "sliding_window": 3,
        },
        FRAMED,
        {
            "window no shorter": {"sliding_window": 2},
            "window no longer": {"sliding_window": 4},
        },
        modules(pooling("cls")),
        converts=False,
        in_llama_cpp=False,
    ),
    "gemma4_bidirectional": TinyEncoder(
        DECODER
        | {
            "architectures": ["Gemma4TextModel"],
            "model_type": "gemma4_text",
            "use_bidirectional_attention": "all",
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "global_head_dim": 16,
            "hidden_size_per_layer_input": 0,
            "sliding_window": 6,
            "rope_parameters": {
                "full_attention": {"rope_type": "default", "rope_theta": 500.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
        FRAMED,
        {
            "attention both ways": {"use_bidirectional_attention": None},
            "window no shorter": {"sliding_window": 4},
            "window no longer": {"sliding_window": 8},
        },
        modules(pooling("cls")),
        converts=False,
        in_llama_cpp=False,
        tuning=(scaling("q_norm.weight", 0.25),),
    ),
}
