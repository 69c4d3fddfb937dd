//! Fills in the simple templates of labels and annotations: a value, and the functions that format it.

use std::time::Duration;

use brokerguard_sdk::human;

pub(crate) struct Context<'a> {
    pub value: f64,
    pub label: &'a dyn Fn(&str) -> String,
}

enum Value {
    Number(f64),
    Text(String),
}

/// An action that is not understood stays as it is written.
pub(crate) fn render(template: &str, context: &Context) -> String {
    fill(template, context).0
}

/// Returns the first action that is not understood.
pub(crate) fn unsupported(template: &str) -> Option<&str> {
    fill(template, &Context { value: 1.0, label: &|_| "1".into() }).1
}

pub(crate) fn uses_value(template: &str) -> bool {
    let actions = template.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
    actions.into_iter().any(|action| action.contains("$value") || action.contains(".Value"))
}

fn fill<'t>(template: &'t str, context: &Context) -> (String, Option<&'t str>) {
    let (mut text, mut rest, mut unknown) = (String::new(), template, None);
    while let Some(start) = rest.find("{{") {
        text.push_str(&rest[..start]);
        let end = rest[start..].find("}}").map_or(rest.len(), |length| start + length + 2);
        let action = &rest[start..end];
        rest = &rest[end..];
        let mut inside = action.trim_start_matches('{').trim_end_matches('}');
        if let Some(trimmed) = inside.strip_prefix("- ") {
            text.truncate(text.trim_end().len());
            inside = trimmed;
        }
        if let Some(trimmed) = inside.strip_suffix(" -") {
            rest = rest.trim_start();
            inside = trimmed;
        }
        match pipeline(inside, context).filter(|_| action.ends_with("}}")) {
            Some(value) => text.push_str(&value.text()),
            None => {
                text.push_str(action);
                unknown = unknown.or(Some(action));
            }
        }
    }
    (text + rest, unknown)
}

/// The result of each command is the last argument of the next.
fn pipeline(action: &str, context: &Context) -> Option<Value> {
    let mut piped = None;
    for command in words(action).split(|word| *word == "|") {
        piped = Some(match (command, piped) {
            (["index", "$labels" | ".Labels", key], None) => {
                Value::Text((context.label)(key.trim_matches('"')))
            }
            ([only], None) => operand(only, context)?,
            ([function, arguments @ ..], piped) => {
                let given = arguments.iter().map(|word| operand(word, context));
                call(function, given.chain(piped.map(Some)).collect::<Option<_>>()?)?
            }
            ([], _) => return None,
        });
    }
    piped
}

/// Splits at spaces and around `|`, but not inside quotes.
fn words(action: &str) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), action.trim());
    while let Some(first) = rest.chars().next() {
        let end = match first {
            '"' => rest[1..].find('"').map(|length| length + 2),
            '|' => Some(1),
            _ => rest.find(|c: char| c.is_whitespace() || c == '|'),
        };
        let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn operand(word: &str, context: &Context) -> Option<Value> {
    const OF_LABELS: [&str; 4] = ["$labels.", ".Labels.", "$externalLabels.", ".ExternalLabels."];
    if word == "$value" || word == ".Value" {
        return Some(Value::Number(context.value));
    }
    if let Some(key) = OF_LABELS.iter().find_map(|prefix| word.strip_prefix(prefix)) {
        return Some(Value::Text((context.label)(key)));
    }
    Some(Value::Text(word.strip_prefix('"')?.strip_suffix('"')?.into()))
}

fn call(function: &str, arguments: Vec<Value>) -> Option<Value> {
    Some(Value::Text(match (function, &arguments[..]) {
        ("printf", [Value::Text(format), values @ ..]) => printf(format, values)?,
        ("toUpper", [value]) => value.text().to_uppercase(),
        ("toLower", [value]) => value.text().to_lowercase(),
        ("humanize", [value]) => humanize(value.number()),
        ("humanize1024", [value]) => {
            scaled(value.number(), 1024.0, &["ki", "Mi", "Gi", "Ti", "Pi"])
        }
        ("humanizePercentage", [value]) => significant(value.number() * 100.0, 4) + "%",
        ("humanizeDuration", [value]) => {
            Duration::try_from_secs_f64(value.number()).map_or(value.text(), human::duration)
        }
        _ => return None,
    }))
}

fn printf(format: &str, values: &[Value]) -> Option<String> {
    let (mut text, mut rest, mut values) = (String::new(), format, values.iter());
    while let Some((before, after)) = rest.split_once('%') {
        text.push_str(before);
        let verb_at = after.find(|c: char| !c.is_ascii_digit() && c != '.')?;
        let digits =
            after[..verb_at].split_once('.').map(|(_, digits)| digits.parse().unwrap_or(0));
        let digits: usize = digits.unwrap_or(6).min(17);
        text.push_str(&match after[verb_at..].chars().next()? {
            '%' => "%".into(),
            'f' => format!("{:.digits$}", values.next()?.number()),
            'd' => format!("{:.0}", values.next()?.number()),
            'g' => significant(values.next()?.number(), digits),
            's' | 'v' => values.next()?.text(),
            _ => return None,
        });
        rest = &after[verb_at + 1..];
    }
    Some(text + rest)
}

fn humanize(value: f64) -> String {
    if value != 0.0 && value.abs() < 1.0 {
        let prefixes = [("m", 1e3), ("u", 1e6)];
        let fitting = prefixes.into_iter().find(|(_, factor)| (value * factor).abs() >= 1.0);
        let (prefix, factor) = fitting.unwrap_or(("n", 1e9));
        return significant(value * factor, 4) + prefix;
    }
    scaled(value, 1000.0, &["k", "M", "G", "T", "P"])
}

fn scaled(mut value: f64, base: f64, prefixes: &[&str]) -> String {
    let mut prefix = "";
    for larger in prefixes {
        if value.is_finite() && value.abs() >= base {
            (value, prefix) = (value / base, larger);
        }
    }
    significant(value, 4) + prefix
}

fn significant(value: f64, digits: usize) -> String {
    let rounded = format!("{value:.*e}", digits.saturating_sub(1));
    rounded.parse().unwrap_or(value).to_string()
}

impl Value {
    fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Text(text) => text.parse().unwrap_or(f64::NAN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_labels_are_filled_in_and_formatted() {
        let label = |key: &str| if key == "topic" { "{{ $value }}".into() } else { String::new() };
        for (template, value, expected) in [
            ("{{$value}} on {{ $labels.topic }}{{ .Labels.no }}", 3.0, "3 on {{ $value }}"),
            (r#"{{ printf "%.0f%% | %s" $value "x" }}"#, 80.6, "81% | x"),
            (r#"a {{- .Value | printf "%.2f" -}} b"#, 0.5, "a0.50b"),
            ("{{ $value | humanize }} {{ humanize1024 $value }}B", 1_234_567.0, "1.235M 1.177MiB"),
            ("{{ $value|humanize }} {{ $value | humanizePercentage }}", 0.0256, "25.6m 2.56%"),
            ("{{ $value | humanizeDuration }}", -1.0, "-1"),
            (r#"{{ index $labels "topic" | toUpper }}"#, 0.0, "{{ $VALUE }}"),
        ] {
            assert_eq!(render(template, &Context { value, label: &label }), expected);
            assert_eq!(unsupported(template), None);
        }
    }

    #[test]
    fn what_is_not_understood_stays_as_it_is_written() {
        for action in ["{{ if gt $value 1.0 }}", "{{ $value", "{{}}", r#"{{ printf "%é" $value }}"#]
        {
            let text = render(action, &Context { value: 1.0, label: &|_| String::new() });
            assert_eq!((&*text, unsupported(action)), (action, Some(action)));
        }
    }
}
