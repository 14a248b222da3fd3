//! Reads TOML into types, finds every mistake in one go, and traces each back to its line.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use weir_platform::Invalid;

const MAX_ERRORS: usize = 50;

/// Serde stops at the first mistake. So the setting at fault is taken out and the rest is read
/// again, until it can be read and `check` can look at it.
pub(super) fn read<T: DeserializeOwned>(
    text: &str,
    check: impl Fn(&T) -> Vec<Invalid>,
) -> Result<T, String> {
    let text = text.trim_start_matches('\u{feff}');
    let line_at = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let table = DeTable::parse(text).map_err(|error| {
        format!("line {}: {}", line_at(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let whole = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    let (mut rest, mut removed, mut errors) = (whole.clone(), Removed::default(), Vec::new());
    for _ in 0..MAX_ERRORS {
        match serde_path_to_error::deserialize(ValueDeserializer::from(rest.clone())) {
            Ok(config) => {
                errors.extend(check(&config).into_iter().filter_map(|error| removed.trace(error)));
                if errors.is_empty() {
                    return Ok(config);
                }
                break;
            }
            Err(error) => {
                let error = Invalid::from_serde(error.path(), error.inner().message());
                errors.extend(removed.trace(error.clone()));
                if !removed.take_out(&mut rest, &error.path) {
                    break;
                }
            }
        }
    }
    let mut lines: Vec<_> =
        errors.iter().map(|error| (line_at(offset_of(&whole, &error.path)), error)).collect();
    lines.sort_by_key(|(line, _)| *line);
    Err(lines
        .iter()
        .map(|(line, error)| format!("line {line}: {error}"))
        .collect::<Vec<_>>()
        .join("\n"))
}

/// The paths that have been taken out, in order, each as it was spelt at the time.
#[derive(Default)]
struct Removed(Vec<String>);

impl Removed {
    /// Takes out the deepest part of `path` that exists. False if none does.
    fn take_out(&mut self, root: &mut Spanned<DeValue>, path: &str) -> bool {
        let depth = remove(root.get_mut(), &steps(path).collect::<Vec<_>>());
        let end = path
            .match_indices(['.', '['])
            .nth(depth.saturating_sub(1))
            .map_or(path.len(), |(at, _)| at);
        self.0.extend(path.get(..end).map(String::from));
        depth > 0
    }

    /// The error with its path as the file has it. `None` if it only follows from a removal.
    fn trace(&self, mut error: Invalid) -> Option<Invalid> {
        for gone in self.0.iter().rev() {
            let (parent, name) = gone.rsplit_once('.').unwrap_or(("", gone));
            // A field that is missing because it was wrong or misspelt, or a rule that was taken out.
            let is_sibling = error.path.rsplit_once('.').is_some_and(|(other, _)| other == parent);
            if (is_sibling && error.message == Invalid::REQUIRED)
                || error.message.contains(&format!("{name:?} is not defined"))
            {
                return None;
            }
            // Taking an item out of an array moved the later ones up.
            if let Some((array, index)) =
                gone.strip_suffix(']').and_then(|gone| gone.rsplit_once('['))
                && let Some((later, rest)) = error
                    .path
                    .strip_prefix(&format!("{array}["))
                    .and_then(|rest| rest.split_once(']'))
                && let (Ok(index), Ok(later)) = (index.parse::<usize>(), later.parse::<usize>())
                && later >= index
            {
                error.path = format!("{array}[{}]{rest}", later + 1);
            }
        }
        Some(error)
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

/// Removes the deepest value on the way. Gives how many steps led to it.
fn remove(value: &mut DeValue, steps: &[&str]) -> usize {
    let Some((step, rest)) = steps.split_first() else { return 0 };
    match value {
        DeValue::Table(table) => {
            let Some(child) = table.get_mut(*step) else { return 0 };
            let depth = remove(child.get_mut(), rest);
            if depth == 0 {
                table.remove(*step);
            }
            depth + 1
        }
        DeValue::Array(items) => {
            let index = step.parse().unwrap_or(usize::MAX);
            let Some(child) = items.get_mut(index) else { return 0 };
            let depth = remove(child.get_mut(), rest);
            if depth == 0 {
                let others = items.iter().enumerate().filter(|(at, _)| *at != index);
                *items = others.map(|(_, item)| item.clone()).collect();
            }
            depth + 1
        }
        _ => 0,
    }
}

/// Where the deepest part of `path` that exists is written.
fn offset_of(root: &Spanned<DeValue>, path: &str) -> usize {
    let mut found = root;
    for step in steps(path) {
        let child = match found.get_ref() {
            DeValue::Table(table) => table.get(step),
            DeValue::Array(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
            _ => None,
        };
        let Some(child) = child else { break };
        found = child;
    }
    found.span().start
}
