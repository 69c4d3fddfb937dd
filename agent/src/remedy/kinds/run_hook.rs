//! `run-hook` runs one of the operator's commands. The reconciler's `HookRunner` carries it out.

use super::spec::KindSpec;
use crate::{
    config::Remedy,
    model::{Proposal, text::suggestion},
    remedy::ActionRequest,
};

pub(super) const SPEC: KindSpec = KindSpec {
    bound: |wish, config| {
        let name = wish.target.get("hook").unwrap_or_default();
        if !config.hook.contains_key(name) {
            let near = suggestion(name, config.hook.keys().map(String::as_str));
            return Err(NoSuchHook { name: name.into(), near }.into());
        }
        Ok(None)
    },
    value_is_rate: false,
    also_allowed_by: &[],
    queries: Vec::new,
    acls: Vec::new,
};

#[derive(Debug, thiserror::Error)]
#[error("the config has no [remedy.hook.{name}]{near}")]
struct NoSuchHook {
    name: String,
    near: String,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HookRun {
    Apply,
    Undo,
}

/// What the command gets on its standard input.
pub(crate) fn input(request: &ActionRequest, run: HookRun) -> String {
    let ActionRequest { id, policy, rule, reason, data, .. } = request;
    let input = serde_json::json!({
        "run": run, "hook": request.hook(), "id": id, "policy": policy, "rule": rule, "reason": reason, "data": data,
    });
    format!("{input}\n")
}

pub(crate) fn propose(request: &ActionRequest, config: &Remedy) -> Option<Proposal> {
    let (name, hook) = config.hook.get_key_value(request.hook()?)?;
    let line = |command: &[String], run| {
        let input = input(request, run);
        let command = shlex::try_join(command.iter().map(String::as_str)).ok()?;
        let input = shlex::try_quote(input.trim_end()).ok()?;
        (!command.is_empty()).then(|| format!("printf '%s\\n' {input} | {command}"))
    };
    Some(Proposal {
        changes: vec![format!("Run the hook {name}")],
        commands: line(&hook.command, HookRun::Apply).into_iter().collect(),
        undo: line(&hook.undo, HookRun::Undo).into_iter().collect(),
    })
}
