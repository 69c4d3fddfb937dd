//! A policy put together by hand, for the shapes that a compiler would not make.

use wasm_encoder::{
    CanonicalOption, CodeSection, ComponentBuilder, ComponentExportKind, ComponentTypeRef,
    ComponentValType, ConstExpr, DataSection, EntityType, ExportKind, ExportSection, Function,
    FunctionSection, ImportSection, InstanceType, MemorySection, MemoryType, Module, ModuleArg,
    PrimitiveValType, RefType, TableSection, TableType, TypeSection, ValType,
};

const STRING: ComponentValType = ComponentValType::Primitive(PrimitiveValType::String);

/// It is named `tiny` and has no rules. By itself it takes two instances and one page of memory.
#[derive(Default)]
pub(super) struct HandmadePolicy<'a> {
    /// An interface, and a function of it that returns a `u64`.
    pub import: Option<(&'a str, &'a str)>,
    /// The pages of each further memory.
    pub memories: &'a [u64],
    /// The elements of each table.
    pub tables: &'a [u64],
    pub further_instances: usize,
}

impl HandmadePolicy<'_> {
    pub(super) fn wasm(&self) -> Vec<u8> {
        let mut component = ComponentBuilder::default();
        if let Some((interface, function)) = self.import {
            import(&mut component, interface, function, &[], Some(PrimitiveValType::U64.into()));
        }
        let parameters = [("name", STRING), ("version", STRING)];
        let manifest = "brokerguard:policy/manifest@1.0.0";
        let identify = import(&mut component, manifest, "identify", &parameters, None);

        let data = component.core_module(None, &self.data());
        let data = component.core_instantiate(None, data, []);
        let memory = component.core_alias_export(None, data, "memory", ExportKind::Memory);
        let options = [CanonicalOption::Memory(memory)];
        let identify = component.lower_func(None, identify, options);
        let host =
            component.core_instantiate_exports(None, [("identify", ExportKind::Func, identify)]);
        let code = component.core_module(None, &code());
        let code = component.core_instantiate(None, code, [("host", ModuleArg::Instance(host))]);
        let empty = component.core_module(None, &Module::new());
        for _ in 0..self.further_instances {
            component.core_instantiate(None, empty, []);
        }

        let (result, encoder) = component.type_defined(None);
        encoder.result(None, Some(STRING));
        let (signature, mut encoder) = component.type_function(None);
        encoder.params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(result)));
        for (name, core) in [("describe", "describe"), ("check-settings", "ok"), ("evaluate", "ok")]
        {
            let core = component.core_alias_export(None, code, core, ExportKind::Func);
            let lifted = component.lift_func(None, core, signature, options);
            component.export(name, ComponentExportKind::Func, lifted, None);
        }
        component.finish()
    }

    /// Its memory has a successful result at 0, and the name and version at 16.
    fn data(&self) -> Module {
        let (mut tables, mut memories) = (TableSection::new(), MemorySection::new());
        let (maximum, shared) = (None, false);
        for &minimum in self.tables {
            tables.table(TableType {
                element_type: RefType::FUNCREF,
                table64: false,
                minimum,
                maximum,
                shared,
            });
        }
        for &minimum in [1].iter().chain(self.memories) {
            memories.memory(MemoryType {
                minimum,
                maximum,
                memory64: false,
                shared,
                page_size_log2: None,
            });
        }
        let mut module = Module::new();
        module
            .section(&tables)
            .section(&memories)
            .section(ExportSection::new().export("memory", ExportKind::Memory, 0))
            .section(DataSection::new().active(0, &ConstExpr::i32_const(16), *b"tiny1"));
        module
    }
}

fn import(
    component: &mut ComponentBuilder,
    interface: &str,
    function: &str,
    parameters: &[(&str, ComponentValType)],
    result: Option<ComponentValType>,
) -> u32 {
    let mut instance = InstanceType::new();
    instance.ty().function().params(parameters.iter().copied()).result(result);
    instance.export(function, ComponentTypeRef::Func(0));
    let instance = component.type_instance(None, &instance);
    let instance = component.import(interface, ComponentTypeRef::Instance(instance));
    component.alias_export(instance, function, ComponentExportKind::Func)
}

fn code() -> Module {
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32; 4], []);
    types.ty().function([], [ValType::I32]);
    let (mut describe, mut ok) = (Function::new([]), Function::new([]));
    describe
        .instructions()
        .i32_const(16)
        .i32_const(4)
        .i32_const(20)
        .i32_const(1)
        .call(0)
        .call(2)
        .end();
    ok.instructions().i32_const(0).end();
    let mut module = Module::new();
    module
        .section(&types)
        .section(ImportSection::new().import("host", "identify", EntityType::Function(0)))
        .section(FunctionSection::new().function(1).function(1))
        .section(ExportSection::new().export("describe", ExportKind::Func, 1).export(
            "ok",
            ExportKind::Func,
            2,
        ))
        .section(CodeSection::new().function(&describe).function(&ok));
    module
}
