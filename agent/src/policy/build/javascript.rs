//! Takes the bindings to JavaScript out of a module.
//!
//! Common crates, such as chrono, assume that this target runs in a browser and link wasm-bindgen.
//! A policy has no JavaScript, so each such import becomes a function that traps if it is called.

use std::collections::BTreeMap;

use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, Module, RawSection,
    TypeSection,
    reencode::{Reencode, RoundtripReencoder},
};
use wasmparser::{FuncType, Parser, Payload, TypeRef};

const PREFIXES: [&str; 4] = ["__wbindgen", "__wbg", "__wasm_bindgen", "__externref"];

/// By the name under which it is imported.
type StandIns = BTreeMap<String, Vec<u8>>;

/// Returns the module without its exports for JavaScript, and modules that give its imports from there.
pub(super) fn remove(wasm: &[u8]) -> anyhow::Result<(Vec<u8>, StandIns)> {
    let is_binding = |name: &str| PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let (mut module, mut types) = (Module::new(), Vec::new());
    let mut imported = BTreeMap::<String, BTreeMap<&str, FuncType>>::new();
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        match &payload {
            Payload::TypeSection(all) => {
                types = all.clone().into_iter_err_on_gc_types().collect::<Result<_, _>>()?
            }
            Payload::ImportSection(all) => {
                for import in all.clone().into_imports() {
                    let import = import?;
                    if let TypeRef::Func(index) = import.ty
                        && let Some(signature) =
                            types.get(index as usize).filter(|_| is_binding(import.module))
                    {
                        imported
                            .entry(import.module.into())
                            .or_default()
                            .insert(import.name, signature.clone());
                    }
                }
            }
            Payload::ExportSection(all) => {
                let mut kept = ExportSection::new();
                for export in all.clone() {
                    let export = export?;
                    if !is_binding(export.name) {
                        kept.export(export.name, export.kind.into(), export.index);
                    }
                }
                module.section(&kept);
                continue;
            }
            Payload::CustomSection(custom) if is_binding(custom.name()) => continue,
            _ => {}
        }
        if let Some((id, range)) = payload.as_section() {
            module.section(&RawSection { id, data: &wasm[range] });
        }
    }
    let stand_ins = imported.into_iter().map(|(name, functions)| Ok((name, trapping(functions)?)));
    Ok((module.finish(), stand_ins.collect::<anyhow::Result<_>>()?))
}

fn trapping(functions: BTreeMap<&str, FuncType>) -> anyhow::Result<Vec<u8>> {
    let (mut types, mut declared) = (TypeSection::new(), FunctionSection::new());
    let (mut exports, mut code) = (ExportSection::new(), CodeSection::new());
    for (index, (name, signature)) in (0..).zip(functions) {
        types.ty().func_type(&RoundtripReencoder.func_type(signature)?);
        declared.function(index);
        exports.export(name, ExportKind::Func, index);
        let mut body = Function::new([]);
        body.instructions().unreachable().end();
        code.function(&body);
    }
    let mut module = Module::new();
    module.section(&types).section(&declared).section(&exports).section(&code);
    Ok(module.finish())
}
