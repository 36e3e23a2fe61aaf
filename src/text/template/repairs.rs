//! Finds the fewest changes with which a template takes a conversation that other servers' clients send.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::tool_support::{Fate, ToolSupport};
use super::{calls, definitions, jinja, turns};
use crate::Result;
use crate::text::{Chat, Message};

/// In the order in which they are tried and applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Repair {
    DescribeTools,
    GiveParameters,
    DescribeProperties,
    GiveIds,
    ShortenIds,
    NameResults,
    SeparateCalls,
    CallsAsText,
    ResultsAsText,
    JoinTurns,
    AlternateTurns,
    FillTurns,
}

#[derive(Clone)]
pub(super) struct Repairs {
    chosen: BTreeSet<Repair>,
    support: ToolSupport,
}

impl Repairs {
    /// What `render` gives with the fewest repairs that it succeeds with.
    pub fn search(
        chat: &Chat,
        support: ToolSupport,
        render: impl Fn(&Self) -> Result<String>,
    ) -> Result<String> {
        let mut repairs = Self::against_losses(chat, support);
        let mut result = render(&repairs);
        let mut added = vec![];
        for repair in repairs.candidates() {
            if !result.as_ref().is_err_and(|error| !jinja::is_out_of_fuel(error)) {
                break;
            }
            let mut more = repairs.clone();
            if more.chosen.insert(repair) && more.differs_from(&repairs, chat) {
                repairs = more;
                added.push(repair);
                result = render(&repairs);
            }
        }
        let mut prompt = result?;
        // The last one was needed, but those before it may not be.
        for repair in added.iter().rev().skip(1) {
            let mut fewer = repairs.clone();
            fewer.chosen.remove(repair);
            if let Ok(simpler) = render(&fewer) {
                prompt = simpler;
                repairs = fewer;
            }
        }
        Ok(prompt)
    }

    /// Those without which the template would lose something and not fail.
    fn against_losses(chat: &Chat, support: ToolSupport) -> Self {
        let needs = [
            (Repair::GiveIds, calls::lacks_ids(&chat.messages)),
            (Repair::SeparateCalls, support.calls == Fate::Shown && support.later_calls == Fate::Dropped),
            (Repair::CallsAsText, support.calls == Fate::Dropped),
            (Repair::ResultsAsText, support.results == Fate::Dropped),
        ];
        let chosen = needs.into_iter().filter(|(_, is_needed)| *is_needed).map(|(repair, _)| repair);
        Self { chosen: chosen.collect(), support }
    }

    fn candidates(&self) -> Vec<Repair> {
        use Repair::*;
        let mut all = vec![DescribeTools, GiveParameters, DescribeProperties, ShortenIds, NameResults];
        // A model that has its own syntax for calls is never shown another.
        if self.support.calls == Fate::Shown {
            all.extend((self.support.later_calls != Fate::Shown).then_some(SeparateCalls));
        } else {
            all.extend([CallsAsText, ResultsAsText]);
        }
        all.extend([JoinTurns, AlternateTurns, FillTurns]);
        all
    }

    fn differs_from(&self, other: &Self, chat: &Chat) -> bool {
        // Instructions may be moved away, which makes neighbours of the turns around them.
        let is_turn = |message: &&Message| matches!(message.role.as_str(), "user" | "assistant" | "tool");
        let turns: Vec<_> = chat.messages.iter().filter(is_turn).cloned().collect();
        self.tools(&chat.tools) != other.tools(&chat.tools) || self.messages(&turns) != other.messages(&turns)
    }

    pub fn tools<'a>(&self, tools: &'a [Json]) -> Cow<'a, [Json]> {
        let mut tools = Cow::Borrowed(tools);
        for repair in &self.chosen {
            let change = match repair {
                Repair::DescribeTools => definitions::describe,
                Repair::GiveParameters => definitions::give_parameters,
                Repair::DescribeProperties => definitions::describe_properties,
                _ => continue,
            };
            tools.to_mut().iter_mut().filter_map(|tool| tool.get_mut("function")).for_each(change);
        }
        tools
    }

    pub fn messages<'a>(&self, messages: &'a [Message]) -> Cow<'a, [Message]> {
        let mut messages = Cow::Borrowed(messages);
        for repair in &self.chosen {
            match repair {
                Repair::DescribeTools | Repair::GiveParameters | Repair::DescribeProperties => {}
                Repair::GiveIds => calls::replace_ids(messages.to_mut(), |id| !id.is_empty()),
                Repair::ShortenIds => calls::replace_ids(messages.to_mut(), calls::is_short_id),
                Repair::NameResults => calls::name_results(messages.to_mut()),
                Repair::SeparateCalls => calls::separate(messages.to_mut()),
                Repair::CallsAsText => calls::calls_as_text(messages.to_mut()),
                Repair::ResultsAsText => {
                    // A template that refuses results has hidden whether it drops their calls.
                    if self.support.calls == Fate::Refused {
                        calls::calls_as_text(messages.to_mut());
                    }
                    calls::results_as_text(messages.to_mut());
                }
                Repair::JoinTurns => {
                    turns::join(messages.to_mut(), self.support.text_beside_calls == Fate::Shown)
                }
                Repair::AlternateTurns => turns::alternate(messages.to_mut()),
                Repair::FillTurns => turns::fill(messages.to_mut()),
            }
        }
        messages
    }
}
