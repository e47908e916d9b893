//! Applying a pattern wherever it is found.

use super::flow::{Context, Flow};
use super::links::Links;
use crate::ir::{Step, Steps};

/// Given a step that its pattern must have, makes one step for the whole pattern.
///
/// That takes the place of the first step that wrote any of its outputs. The other steps of the pattern go
/// unless something still reads what they write.
pub(super) type Pattern = fn(Flow, &Step) -> Option<Step>;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Original,
    Fused,
    Gone,
}

pub(super) fn rewrite(context: Context, steps: &mut Steps, pattern: Pattern) {
    rewrite_at(context, steps, pattern, &mut (0..steps.steps.len()));
}

/// For a pattern that starts from its last step and should be as long as it can.
pub(super) fn rewrite_backwards(context: Context, steps: &mut Steps, pattern: Pattern) {
    rewrite_at(context, steps, pattern, &mut (0..steps.steps.len()).rev());
}

fn rewrite_at(
    context: Context,
    steps: &mut Steps,
    pattern: Pattern,
    places: &mut dyn Iterator<Item = usize>,
) {
    let (mut links, mut states) = (Links::new(steps), vec![State::Original; steps.steps.len()]);
    for place in places {
        let flow = Flow { context, steps, links: &links };
        let found = (states[place] == State::Original).then(|| pattern(flow, &steps.steps[place])).flatten();
        let Some(fused) = found.filter(|fused| flow.supports(fused)) else { continue };

        let going: Vec<usize> = fused.writes().filter_map(|id| links.writers[id]).collect();
        let (home, mut orphans) = (*going.iter().min().expect("a pattern has a result"), Vec::new());
        for place in going {
            retire(place, steps, &mut links, &mut states, &mut orphans);
        }
        links.add(home, &fused);
        (steps.steps[home], states[home]) = (fused, State::Fused);
        while let Some(orphan) = orphans.pop() {
            if steps.steps[orphan].writes().all(|id| links.readers[id].is_empty()) {
                retire(orphan, steps, &mut links, &mut states, &mut orphans);
            }
        }
    }
    let mut states = states.into_iter();
    steps.steps.retain(|_| states.next() != Some(State::Gone));
}

/// Takes a step out, and notes the steps that have thus lost a reader.
fn retire(place: usize, steps: &Steps, links: &mut Links, states: &mut [State], orphans: &mut Vec<usize>) {
    if std::mem::replace(&mut states[place], State::Gone) != State::Gone {
        links.remove(place, &steps.steps[place]);
        orphans.extend(steps.steps[place].reads().filter_map(|id| links.writers[id]));
    }
}
