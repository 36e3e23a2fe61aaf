//! The tree of a text, written out as tags so that it can be compared at a glance.

use serde_json::Value;

fn parse(text: &str) -> Value {
    serde_json::from_str(&sconce_markup::to_json(text).unwrap()).unwrap()
}

fn blocks(text: &str) -> Vec<Value> {
    parse(text)["blocks"].as_array().unwrap().clone()
}

fn outline(node: &Value) -> String {
    let Some(children) = node["children"].as_array() else { return node.as_str().unwrap().to_owned() };
    format!("{}⟨{}⟩", node["tag"].as_str().unwrap(), children.iter().map(outline).collect::<String>())
}

fn shown(text: &str) -> String {
    blocks(text).iter().map(|block| outline(&block["node"])).collect()
}

/// All that a reader can see or point at.
fn content(node: &Value) -> String {
    let Some(children) = node["children"].as_array() else { return node.as_str().unwrap().to_owned() };
    let attribute = |name| node["attributes"][name].as_str().unwrap_or_default().to_owned();
    attribute("value") + &attribute("info") + &children.iter().map(content).collect::<String>()
}

fn text_of(text: &str) -> String {
    blocks(text).iter().map(|block| content(&block["node"])).collect()
}

struct Random(usize);

impl Random {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        self.0 = self.0 * 48271 % 2_147_483_647;
        choices[self.0 % choices.len()]
    }

    fn text(&mut self, choices: &[&str], count: usize) -> String {
        (0..count).map(|_| self.pick(choices)).collect()
    }
}

#[rustfmt::skip]
const LITERAL: &[&str] = &[
    "2*3*4 = 24", "a*b + c*d", "x**2 + y**2", "__init__", "__init__.py", "*args, **kwargs", "_private_name_",
    "snake_case", "~5 to ~10", r"C:\Users\_x", r"\*", "a<b and c>d", "Vec<String>", "&amp;", "[1]: x", "42.",
    "(a+b)*(c+d)*(e+f)", "COUNT(*) and COUNT(*)", "*.py and *.js", "src/**/*.js", "2 * 3 * 4", "α*β*γ", "a[i](x)",
    "$5 and $10", "$5-$10", "$HOME/$USER", "5$ or 10$", ">= 5", ">>> x", "<script>a</script>", r"\\host\share",
    "[bad](javascript:x)", "x*-y*z", "f'*g'*h", "-",
];

#[rustfmt::skip]
const MARKS: &[&str] = &[
    "*", "**", "_", "`", "[", "](", ")", "> ", "- ", "|", "~~", "\n", "\n", "\n\n", " ", "    ", "\t", "a", "b c", "7",
    "1. ", "```", "```rs\n", "---", "|-|-|\n", "# ", "$", "$$", r"\(", r"\)", r"\[", r"\]", "\\", "<", "&", "字", "é",
    "😀", "\r\n", "\r", "=", "!", "\0", "\u{a0}", "{", "^",
];

#[test]
fn sums_and_names_are_shown_as_written() {
    for text in LITERAL.iter().chain(&["12\n+ 30\n----\n42", "one\ntwo", r"$\nosuch{x}$", "$$a^$$"]) {
        assert_eq!(shown(text), format!("p⟨{text}⟩"));
    }
}

#[test]
fn markdown_is_formatted() {
    for (text, expected) in [
        ("**bold *both* end**, (*it*) ~~no~~", "p⟨strong⟨bold em⟨both⟩ end⟩, (em⟨it⟩) del⟨no⟩⟩"),
        ("***all*** **Note:** \"*so*\"", "p⟨em⟨strong⟨all⟩⟩ strong⟨Note:⟩ \"em⟨so⟩\"⟩"),
        ("这是**重要：**的，*斜体*，和**\"引\"**字", "p⟨这是strong⟨重要：⟩的，em⟨斜体⟩，和strong⟨\"引\"⟩字⟩"),
        ("体积是长*宽*高", "p⟨体积是长*宽*高⟩"),
        ("**2*3 = 6** **__init__** _two words_", "p⟨strong⟨2*3 = 6⟩ strong⟨__init__⟩ em⟨_two words_⟩⟩"),
        ("'**a**' **Bob**'s _**b**_", "p⟨'strong⟨a⟩' strong⟨Bob⟩'s _strong⟨b⟩_⟩"),
        ("# C #\n\n> a\n\n---", "h2⟨C #⟩blockquote⟨p⟨a⟩⟩hr⟨⟩"),
        ("* a\n  - b\n* c", "li⟨p⟨a⟩ul⟨li⟨p⟨b⟩⟩⟩⟩li⟨p⟨c⟩⟩"),
        ("a\n\n    x = <b> * $c$\n    \ty", "p⟨a⟩figure⟨x = <b> * $c$\n\ty⟩"),
        ("`a\\` `` ` `` `$x$`", "p⟨code⟨a\\⟩ code⟨`⟩ code⟨$x$⟩⟩"),
        (
            "|a|b|\n|-|-|\n|`x || y`|c\\|d| more | yet |\n|e|",
            "table⟨tr⟨th⟨a⟩th⟨b⟩⟩tr⟨td⟨code⟨x || y⟩⟩td⟨c|d⟩td⟨more⟩td⟨yet⟩⟩tr⟨td⟨e⟩⟩⟩",
        ),
        ("(see https://a.example/b_(c)).", "p⟨(see a⟨https://a.example/b_(c)⟩).⟩"),
    ] {
        assert_eq!(shown(text), expected);
    }
}

#[test]
fn links_and_images_keep_their_addresses() {
    let link = &blocks("![pic](https://a.example/字?a=1&amp;b \"A title\")")[0]["node"]["children"][0];
    assert_eq!(outline(link), "a⟨pic⟩");
    assert_eq!(link["attributes"]["href"], "https://a.example/字?a=1&amp;b");
    assert_eq!(link["attributes"]["title"], "A title");
}

#[test]
fn tex_becomes_mathml() {
    for text in ["$x^2$", "$ x^2 $", r"\(x^2\)", "$$x^2$$", "\\[\nx^2\n\\]"] {
        assert_eq!(shown(text), "p⟨math⟨msup⟨mi⟨x⟩mn⟨2⟩⟩⟩⟩", "{text}");
    }
    assert_eq!(text_of("$$\na\n+ b\n=\nc\n$$"), "a+b=c");
    assert_eq!(text_of("> $$\n> a\n> $$"), "a");
    assert_eq!(text_of("$5% + x$ costs $5"), "5%+x costs $5");
    assert!(shown("|a|\n|-|\n|$|x|$|").contains("td⟨math⟨"));
    for tex in [
        r"\begin{pmatrix} a & b \\ c & d \end{pmatrix}",
        r"\begin{aligned} a &= \frac{1}{2} \\ b &\le \sqrt[3]{x} \end{aligned}",
        r"f(x) = \begin{cases} 1 & \text{if } x < 0 \\ 0 \end{cases}",
        r"\sum_{i=1}^n \int_0^\infty \mathbb{R} \, \vec{v} \left( x \right)",
        r"\boxed{42}",
        r"\dfrac{a}{b} \times \mathbf{v} \cdot \operatorname{tr} A \implies \binom{n}{k} \approx \lim_{x \to 0} \cancel{x}",
        r"\begin{align*} a &= 1{,}000 \quad \text{(by 2)} \\ &= 90^\circ \pmod{7} \end{align*}",
    ] {
        assert!(shown(&format!("$${tex}$$")).starts_with("p⟨math⟨"), "{tex}");
    }
}

#[test]
fn code_is_coloured_and_whole() {
    let code = "\tif x = \"é\tb\" 42 # c\n\nreturn";
    for language in
        ["python", "TypeScript", "js", "rust", "toml", "bash", "go", "c++", "java", "json", "yaml", "sql"]
    {
        let text = format!("```{language}\n{code}\n```");
        assert!(shown(&text).contains("span⟨"), "{language}");
        assert_eq!(text_of(&text), format!("{language}{code}"));
    }
}

#[test]
fn nothing_vanishes_from_sums_and_names() {
    let mut random = Random(1);
    for _ in 0..3000 {
        let operands = ["a", "2", "x1", "(b+c)", "f(x)", "v[i]", "_p", "__q__", "n_", "β", "3.5"];
        let operators = ["*", "**", " * ", " + ", "-", "/", "<", ">", "&", "^", " = ", "~", "|", "\\", ", "];
        let mut text = "so ".to_owned();
        for _ in 0..6 {
            text += random.pick(&operands);
            text += random.pick(&operators);
        }
        text += "z";
        // These begin TeX.
        if !text.contains("\\(") {
            assert_eq!(text_of(&text), text);
        }
    }
}

#[test]
fn no_letter_or_digit_vanishes_from_any_text() {
    let mut random = Random(2);
    let letters = |text: &str| text.chars().filter(|it| "c7字é😀".contains(*it)).collect::<String>();
    // TeX's commands are not shown.
    let marks: Vec<_> = MARKS.iter().copied().filter(|mark| *mark != "\\").collect();
    for _ in 0..5000 {
        let text = random.text(&marks, 24);
        if !shown(&text).contains("math⟨") {
            assert_eq!(letters(&text_of(&text)), letters(&text), "{text:?}");
        }
    }
}

#[test]
fn a_stream_gives_the_same_blocks_as_the_whole_text() {
    #[rustfmt::skip]
    let lines = [
        "words **here**\n", "\n", "\n", "- item\n", "  more\n", "1. one\n", "   - inner\n", "```\n", "    code\n",
        "> quote\n", "# Title\n", "---\n", "|a|b|\n|-|-|\n", "|1|2|\n", "$$\na\n+ b\n$$\n", "😀 42.\n", "#tag\n", "-x\n",
    ];
    let mut random = Random(3);
    for _ in 0..300 {
        let text = random.text(&lines, 10);
        let mut settled = vec![];
        let mut tail = vec![];
        for character in text.chars() {
            tail.extend_from_slice(character.encode_utf16(&mut [0; 2]));
            let parsed = parse(&String::from_utf16(&tail).unwrap());
            let count = |name: &str| parsed["settled"][name].as_u64().unwrap() as usize;
            settled.extend_from_slice(&parsed["blocks"].as_array().unwrap()[..count("blocks")]);
            tail.drain(..count("length"));
        }
        settled.extend(blocks(&String::from_utf16(&tail).unwrap()));
        assert_eq!(settled, blocks(&text), "{text:?}");
    }
}

#[test]
fn finished_blocks_and_items_settle() {
    for (text, count, length) in
        [("😀\n\nb", 1, 4), ("- a\n- b\n- c", 1, 4), ("```\na\n```\n", 1, 10), ("a\n#", 0, 0)]
    {
        assert_eq!(
            parse(text)["settled"],
            serde_json::json!({ "blocks": count, "length": length }),
            "{text}"
        );
    }
    assert_eq!(parse("- a\n  ````c\n  x")["fence"], serde_json::json!({ "mark": "````", "indent": 2 }));
}

#[test]
fn limits_hold_on_any_input() {
    let mut random = Random(4);
    let runs = MARKS.iter().map(|mark| mark.repeat(5000) + "a");
    let deep = ["{", r"\sqrt", r"\left(", "x^", r"\hat{", "'"].map(|tex| format!("$${}x$$", tex.repeat(250)));
    let long =
        ["^", "_", "'", "x^", "[", "&", "~", "√"].map(|tex| format!("$${}x$$", tex.repeat(4000 / tex.len())));
    for text in runs.chain(deep).chain(long).chain((0..300).map(|_| random.text(MARKS, 200))) {
        assert!(sconce_markup::to_json(&text).is_some_and(|json| json.len() < 200 * text.len()), "{text:?}");
    }
    assert!(shown(&format!("```py\n{}", "if x: 1\n".repeat(20_000))).matches('⟨').count() == 1);
    assert!(sconce_markup::to_json(&"a".repeat(sconce_markup::MAX_TEXT_BYTES + 1)).is_none());
}
