//! The value of `sasl.jaas.config`: `some.LoginModule required name="value" ... ;`

use std::collections::HashMap;

pub(super) struct Jaas {
    pub(super) module: String,
    pub(super) options: HashMap<String, String>,
}

/// No error repeats the text, which holds a password.
pub(super) fn parse(text: &str) -> Result<Jaas, &'static str> {
    const FORM: &str = r#"write it as: LoginModule required username="..." password="...";"#;
    let mut rest = text;
    let (module, flag) = (word(&mut rest).ok_or(FORM)?, word(&mut rest).ok_or(FORM)?);
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) {
        return Err(FORM);
    }
    let mut options = HashMap::new();
    while let Some(name) = word(&mut rest) {
        rest = rest.trim_start().strip_prefix('=').ok_or(FORM)?;
        options.insert(name, word(&mut rest).ok_or(FORM)?);
    }
    match rest.trim() {
        ";" => Ok(Jaas { module, options }),
        "" => {
            Err(r"it must end with a semicolon; to go on in the next line, put nothing after the \")
        }
        _ => Err(FORM),
    }
}

/// Takes a bare word or a quoted string from the front of `rest`.
fn word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let mut chars = text.chars();
    let Some(quote) = chars.next().filter(|first| ['"', '\''].contains(first)) else {
        let end = text.find(|c: char| c.is_whitespace() || c == '=' || c == ';');
        let (word, after) = text.split_at(end.unwrap_or(text.len()));
        *rest = after;
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let mut word = String::new();
    loop {
        word.push(match chars.next()? {
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            c if c == quote => break,
            c => c,
        });
    }
    *rest = chars.as_str();
    Some(word)
}
