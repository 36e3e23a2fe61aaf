//! Builds the tree from the parser's events. All text comes from the source, by the events' offsets.

use std::ops::Range;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, OffsetIter, Options, Parser, Tag};

use crate::code::Colourer;
use crate::mask::Masked;
use crate::math::Typesetter;
use crate::node::{Element, Node};
use crate::{Block, Fence, emphasis, line_start, links};

/// What is nested deeper is shown as it was written.
const MAX_DEPTH: usize = 32;
/// The page has the first level.
const HEADINGS: [&str; 6] = ["h2", "h3", "h4", "h5", "h6", "h6"];

pub fn build(source: &str, masked: &Masked) -> (Vec<Block>, Option<Fence>) {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let events = Parser::new_ext(&masked.text, options).into_offset_iter();
    let mut builder = Builder {
        source,
        masked,
        events,
        colourer: Colourer::default(),
        typesetter: Typesetter::default(),
        fence: None,
        depth: 0,
        is_in_link: false,
    };
    let mut blocks = vec![];
    let mut list = None;
    while let Some((event, range)) = builder.events.next() {
        match event {
            Event::Start(Tag::List(first)) => list = Some(list_tag(first)),
            Event::End(_) => list = None,
            event => {
                let mut root = Element::new("div");
                builder.add(&mut root, event, range.clone());
                links::link_addresses(&mut root);
                blocks.extend(root.children.into_iter().map(|node| Block {
                    node,
                    list,
                    source: range.clone(),
                }));
            }
        }
    }
    (blocks, builder.fence)
}

fn list_tag(first_number: Option<u64>) -> &'static str {
    if first_number.is_some() { "ol" } else { "ul" }
}

struct Builder<'a> {
    source: &'a str,
    masked: &'a Masked,
    events: OffsetIter<'a>,
    colourer: Colourer,
    typesetter: Typesetter,
    fence: Option<Fence>,
    depth: usize,
    is_in_link: bool,
}

impl<'a> Builder<'a> {
    fn written(&self, range: Range<usize>) -> &'a str {
        self.source.get(range).unwrap_or_default()
    }

    fn next_child(&mut self) -> Option<(Event<'a>, Range<usize>)> {
        self.events.next().filter(|(event, _)| !matches!(event, Event::End(_)))
    }

    /// Adds the events up to the end of the open tag.
    fn fill(&mut self, mut element: Element) -> Element {
        self.depth += 1;
        while let Some((event, range)) = self.next_child() {
            self.add(&mut element, event, range);
        }
        self.depth -= 1;
        element
    }

    fn add(&mut self, parent: &mut Element, event: Event, range: Range<usize>) {
        match event {
            Event::Start(tag) if self.depth < MAX_DEPTH => self.add_tag(parent, tag, range),
            Event::Start(_) => self.add_as_written(parent, range),
            Event::Code(_) => parent.push(code_span(self.written(range))),
            Event::Rule => parent.push(Element::new("hr")),
            Event::SoftBreak | Event::HardBreak => {
                let follows_display = matches!(parent.children.last(),
                    Some(Node::Element(last)) if last.attributes.contains_key("display"));
                parent.push_text(if follows_display { "" } else { "\n" });
            }
            _ => self.add_text(parent, range),
        }
    }

    fn add_tag(&mut self, parent: &mut Element, tag: Tag, range: Range<usize>) {
        let element = match tag {
            Tag::Paragraph => self.fill(Element::new("p")),
            Tag::Heading { level, .. } => self.fill(Element::new(HEADINGS[level as usize - 1])),
            Tag::BlockQuote(_) => self.fill(Element::new("blockquote")),
            Tag::List(first) => self.fill(Element::new(list_tag(first))),
            Tag::Item => self.item(range),
            Tag::CodeBlock(kind) => self.code_block(&kind, range),
            Tag::Table(alignments) => self.table(&alignments),
            Tag::Emphasis => return self.add_emphasis(parent, "em", 1, range),
            Tag::Strong => return self.add_emphasis(parent, "strong", 2, range),
            Tag::Strikethrough => return self.add_emphasis(parent, "del", 2, range),
            // Fetching an image would tell its host what the model chose to put in the address.
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } if !self.is_in_link => {
                return self.add_link(parent, &dest_url, range);
            }
            _ => return self.add_as_written(parent, range),
        };
        parent.push(element);
    }

    /// Passes over the open tag.
    fn add_as_written(&mut self, parent: &mut Element, range: Range<usize>) {
        parent.push_text(self.written(range));
        let mut open = 1;
        while open > 0 {
            match self.events.next() {
                Some((Event::Start(_), _)) => open += 1,
                Some((Event::End(_), _)) | None => open -= 1,
                Some(_) => {}
            }
        }
    }

    fn add_text(&mut self, parent: &mut Element, Range { mut start, end }: Range<usize>) {
        let formulas = &self.masked.formulas.closed;
        let first = formulas.partition_point(|formula| formula.source.start < start);
        for formula in formulas[first..].iter().take_while(|formula| formula.source.end <= end) {
            if let Some(math) = self.typesetter.render(formula) {
                parent.push_text(self.written(start..formula.source.start));
                parent.push(math);
                start = formula.source.end;
            }
        }
        parent.push_text(self.written(start..end));
    }

    fn add_emphasis(&mut self, parent: &mut Element, tag: &'static str, width: usize, range: Range<usize>) {
        let opener = range.start..range.start + width;
        let closer = range.end - width..range.end;
        let marks = self.written(opener.clone());
        let inside = self.written(opener.end..closer.start);
        let is_emphasis =
            emphasis::can_open(self.source, &opener) && emphasis::can_close(self.source, &closer);
        // Underscores may belong to names, so they are always shown.
        let are_underscores = marks.starts_with('_');
        let shown = if is_emphasis && !are_underscores { "" } else { marks };
        let element = self.fill(Element::new(tag).with_text(shown)).with_text(shown);
        if is_emphasis && (!are_underscores || inside.contains(' ')) {
            parent.push(element);
        } else {
            parent.extend(element.children);
        }
    }

    fn add_link(&mut self, parent: &mut Element, target: &str, range: Range<usize>) {
        let masked = self.masked.text.get(range.clone()).unwrap_or_default();
        let Some(anchor) = links::anchor(self.written(range.clone()), masked, target) else {
            return self.add_as_written(parent, range);
        };
        self.is_in_link = true;
        let anchor = self.fill(anchor);
        self.is_in_link = false;
        let label = if anchor.children.is_empty() { self.written(range) } else { "" };
        parent.push(anchor.with_text(label));
    }

    /// Its text is always in paragraphs, so that it does not change when a later item makes the list loose.
    fn item(&mut self, range: Range<usize>) -> Element {
        let written = self.written(range).trim_start();
        let number = &written[..written.bytes().take_while(u8::is_ascii_digit).count()];
        let mut item =
            if number.is_empty() { Element::new("li") } else { Element::new("li").with("value", number) };
        let is_inline =
            |node: &Node| matches!(node.tag(), "" | "a" | "code" | "del" | "em" | "math" | "strong");
        let mut children = self.fill(Element::new("li")).children.into_iter().peekable();
        while children.peek().is_some() {
            let inline: Vec<_> = std::iter::from_fn(|| children.next_if(is_inline)).collect();
            if !inline.is_empty() {
                item.push(Element { children: inline, ..Element::new("p") });
            }
            item.children.extend(children.next());
        }
        item
    }

    fn code_block(&mut self, kind: &CodeBlockKind, range: Range<usize>) -> Element {
        let mut code = String::new();
        let mut end = 0;
        while let Some((Event::Text(text), range)) = self.next_child() {
            // The parser makes up the spaces that are left of a tab.
            code += if text.len() == range.len() { self.written(range.clone()) } else { &text };
            end = range.end;
        }
        let mut info = "";
        if kind.is_fenced() {
            let line = self.written(range.clone()).lines().next().unwrap_or_default().trim();
            info = line.trim_start_matches(if line.starts_with('~') { '~' } else { '`' });
            if end == self.source.len() {
                let indent = range.start - line_start(self.source, range.start);
                self.fence = Some(Fence { mark: line[..line.len() - info.len()].to_owned(), indent });
            }
        }
        self.colourer.figure(info.trim(), code.strip_suffix('\n').unwrap_or(&code))
    }

    fn table(&mut self, alignments: &[Alignment]) -> Element {
        let mut table = Element::new("table");
        while let Some((_, range)) = self.next_child() {
            let cell_tag = if table.children.is_empty() { "th" } else { "td" };
            table.push(self.row(cell_tag, alignments, range));
        }
        table
    }

    fn row(&mut self, cell_tag: &'static str, alignments: &[Alignment], range: Range<usize>) -> Element {
        let mut row = Element::new("tr");
        let mut end = range.start;
        while let Some((_, cell_range)) = self.next_child() {
            let align = match alignments.get(row.children.len()) {
                Some(Alignment::Center) => "center",
                Some(Alignment::Right) => "right",
                _ => "left",
            };
            let mut cell = self.fill(Element::new(cell_tag).with("align", align));
            unescape_pipes(&mut cell);
            // The cells that pad a short row could far outweigh the text.
            if cell_range.start < range.end {
                row.push(cell);
            }
            end = cell_range.end;
        }
        // The parser drops the cells beyond the head's.
        for text in self.masked.text.get(end..range.end).unwrap_or_default().split('|') {
            let start = end + text.len() - text.trim_start().len();
            if !text.trim().is_empty() {
                let mut cell = Element::new(cell_tag).with("align", "left");
                self.add_text(&mut cell, start..start + text.trim().len());
                row.push(cell);
            }
            end += text.len() + 1;
        }
        row
    }
}

fn code_span(written: &str) -> Element {
    let code = written.trim_matches('`');
    let unpadded = code.strip_prefix(' ').and_then(|code| code.strip_suffix(' '));
    Element::new("code").with_text(unpadded.filter(|code| !code.trim().is_empty()).unwrap_or(code))
}

/// In a table, `\|` is how a pipe is written.
fn unescape_pipes(element: &mut Element) {
    for child in &mut element.children {
        match child {
            Node::Text(text) => *text = text.replace("\\|", "|"),
            Node::Element(child) => unescape_pipes(child),
        }
    }
}
