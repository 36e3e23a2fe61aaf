//! Works out which call each tool's result answers.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use crate::text::{Message, ToolCall};

/// The index of a call's message, and its index there.
pub(super) type Place = (usize, usize);

/// The call of each result that has one, by the result's index.
///
/// Some servers give every turn the same ids, so a result answers the latest turn if it can. One whose id no call
/// has goes by its name, and then by its order.
pub(super) fn find(messages: &[Message]) -> BTreeMap<usize, Place> {
    let mut pairs = BTreeMap::new();
    let mut latest: HashMap<&str, Place> = HashMap::new();
    let mut start = 0;
    for round in messages.chunk_by(|before, next| next.role != "assistant" || before.role == "assistant") {
        let numbered = || (start..).zip(round);
        let mut calls = vec![];
        for (index, message) in numbered() {
            calls.extend(message.tool_calls.iter().enumerate().map(|(at, call)| ((index, at), call)));
        }
        latest.extend(
            calls.iter().filter(|(_, call)| !call.id.is_empty()).map(|(place, call)| (&*call.id, *place)),
        );
        let results = numbered().filter(|(_, message)| message.role == "tool").collect();
        let mut open = Open { calls, results };

        open.pair(
            &mut pairs,
            |call| &call.id,
            |result| result.tool_call_id.as_deref().filter(|id| !id.is_empty()),
        );
        open.results.retain(|(index, result)| {
            let earlier = result.tool_call_id.as_deref().and_then(|id| latest.get(id));
            pairs.extend(earlier.map(|place| (*index, *place)));
            earlier.is_none()
        });
        open.pair(&mut pairs, |call| &call.name, |result| result.name.as_deref());
        open.pair(&mut pairs, |_| "", |_| Some(""));
        start += round.len();
    }
    pairs
}

/// The calls of a turn, and the results after it, that have no partner yet.
struct Open<'a> {
    calls: Vec<(Place, &'a ToolCall)>,
    results: Vec<(usize, &'a Message)>,
}

impl Open<'_> {
    /// Pairs those whose keys are equal, in their order.
    fn pair(
        &mut self,
        pairs: &mut BTreeMap<usize, Place>,
        call_key: fn(&ToolCall) -> &str,
        result_key: fn(&Message) -> Option<&str>,
    ) {
        let mut waiting: HashMap<&str, VecDeque<Place>> = HashMap::new();
        for &(place, call) in &self.calls {
            waiting.entry(call_key(call)).or_default().push_back(place);
        }
        let mut answered = HashSet::new();
        self.results.retain(|&(index, result)| {
            let place = result_key(result).and_then(|key| waiting.get_mut(key)?.pop_front());
            pairs.extend(place.map(|place| (index, place)));
            answered.extend(place);
            place.is_none()
        });
        self.calls.retain(|(place, _)| !answered.contains(place));
    }
}
