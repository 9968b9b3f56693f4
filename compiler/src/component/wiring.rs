//! Follows the sections of a valid component, which say what is instantiated with what.

use super::fusion::Fusion;
use super::items::{
    Canonical, CoreInstance, CoreItem, Definition, Definitions, Encoding, Function, Imported, Lifted,
    Options, Resource,
};
use super::typing::{KnownResources, Typing};
use super::world::{RUN, of_wasi_0_2};
use crate::module::{Item, Module};
use crate::validate::SUPPORTED;
use anyhow::{Context, Result, bail, ensure};
use std::ops::Range;
use wasmparser::{
    CanonicalFunction, CanonicalOption, ComponentAlias, ComponentExport, ComponentExternalKind as Kind,
    ComponentInstance, ComponentOuterAliasKind, ComponentType, ComponentTypeRef, ExternalKind, Instance,
    Parser, Payload,
};

const MAX_NESTING: usize = 32;

/// The index spaces of one instance of a component.
#[derive(Default)]
struct Spaces<'a> {
    /// Where its component starts in the file.
    offset: usize,
    /// The instance that its component is nested in.
    outer: usize,
    /// By [`Kind`].
    definitions: [Vec<Definition<'a>>; 6],
    /// By [`ExternalKind`].
    core_items: [Vec<CoreItem<'a>>; 6],
    core_instances: Vec<CoreInstance<'a>>,
    resources: KnownResources<'a>,
}

struct Wiring<'a, 'f, 'l> {
    fusion: &'f mut Fusion<'a, 'l>,
    module: &'f mut Module,
    /// Of each instance, for as long as a component that is nested in it may refer to them.
    spaces: Vec<Spaces<'a>>,
    /// It is made at the first call from one component to another.
    typing: Option<Typing>,
}

/// Instantiates the outermost component, and gives its function `run`.
pub(super) fn instantiate<'a>(
    fusion: &mut Fusion<'a, '_>,
    module: &mut Module,
    range: Range<usize>,
) -> Result<Function<'a>> {
    let exports =
        Wiring { fusion, module, spaces: Vec::new(), typing: None }.instantiate(range, 0, None, 0)?;
    // Of several versions the latest counts, as in wasmtime.
    let commands = exports.iter().filter(|(name, _)| of_wasi_0_2(name) == Some(RUN));
    match commands.max_by_key(|&(name, _)| (name.len(), name)) {
        Some((_, Definition::Instance(exports)))
            if let Some(&Definition::Function(run)) = exports.get("run") =>
        {
            Ok(run)
        }
        _ => bail!("its export `{RUN}` has no function `run`"),
    }
}

impl<'a> Wiring<'a, '_, '_> {
    /// `args` is `None` for the outermost component.
    fn instantiate(
        &mut self,
        range: Range<usize>,
        outer: usize,
        args: Option<&Definitions<'a>>,
        nesting: usize,
    ) -> Result<Definitions<'a>> {
        ensure!(nesting <= MAX_NESTING, "it exceeds the limit of {MAX_NESTING} nested components");
        self.fusion.count_instance(range.len())?;
        let (own, mut exports, mut depth) = (self.spaces.len(), Definitions::new(), 0);
        self.spaces.push(Spaces { offset: range.start, outer, ..Spaces::default() });
        let mut parser = Parser::new(range.start as u64);
        parser.set_features(SUPPORTED);
        for payload in parser.parse_all(&self.fusion.component[range]) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                _ if depth > 1 => {}
                Payload::ModuleSection { unchecked_range: Range { start, end }, .. } => {
                    self.define(own, Kind::Module, Definition::Module(start as usize..end as usize))
                }
                Payload::ComponentSection { unchecked_range: Range { start, end }, .. } => self.define(
                    own,
                    Kind::Component,
                    Definition::Component(start as usize..end as usize, own),
                ),
                Payload::ComponentImportSection(imports) => {
                    for import in imports {
                        let import = import?;
                        let definition = match args {
                            Some(args) => {
                                args.get(import.name.name).context("an import is not given")?.clone()
                            }
                            None => self.outermost_import(own, import.name.name, import.ty)?,
                        };
                        self.define(own, import.ty.kind(), definition);
                    }
                }
                Payload::ComponentExportSection(section) => {
                    for export in section {
                        let ComponentExport { name, kind, index, .. } = export?;
                        exports.insert(name.name, self.get(own, kind, index)?);
                        self.define(own, kind, self.get(own, kind, index)?);
                    }
                }
                Payload::ComponentTypeSection(types) => {
                    types.into_iter().try_for_each(|ty| self.define_type(own, ty?))?
                }
                Payload::ComponentAliasSection(aliases) => {
                    aliases.into_iter().try_for_each(|alias| self.alias(own, alias?))?
                }
                Payload::ComponentCanonicalSection(functions) => {
                    functions.into_iter().try_for_each(|function| self.canonical(own, function?))?
                }
                Payload::InstanceSection(instances) => {
                    instances.into_iter().try_for_each(|instance| self.core_instance(own, instance?))?
                }
                Payload::ComponentInstanceSection(instances) => {
                    instances.into_iter().try_for_each(|instance| self.instance(own, instance?, nesting))?
                }
                _ => {}
            }
        }
        Ok(exports)
    }

    fn define(&mut self, own: usize, kind: Kind, definition: Definition<'a>) {
        self.spaces[own].definitions[kind as usize].push(definition);
    }

    fn get(&self, own: usize, kind: Kind, index: u32) -> Result<Definition<'a>> {
        self.spaces[own].definitions[kind as usize]
            .get(index as usize)
            .cloned()
            .context("an index is undefined")
    }

    fn core_item(&self, own: usize, kind: ExternalKind, index: u32) -> Result<CoreItem<'a>> {
        self.spaces[own].core_items[kind as usize]
            .get(index as usize)
            .copied()
            .context("an index is undefined")
    }

    fn outermost_import(&self, own: usize, name: &'a str, ty: ComponentTypeRef) -> Result<Definition<'a>> {
        let imported = Imported { interface: "", name };
        Ok(match ty {
            ComponentTypeRef::Instance(_) => Definition::ImportedInstance(name),
            ComponentTypeRef::Func(_) => Definition::Function(Function::Imported(imported)),
            ComponentTypeRef::Type(wasmparser::TypeBounds::Eq(index)) => self.get(own, Kind::Type, index)?,
            ComponentTypeRef::Type(_) => Definition::Type(Some(Resource::Imported(imported))),
            _ => bail!("unknown import {name:?}: only interfaces, functions and types can be imported"),
        })
    }

    /// The index of a function or a memory that a core module has exported.
    fn core_index(&self, own: usize, kind: ExternalKind, index: u32) -> Result<u32> {
        match self.core_item(own, kind, index)? {
            CoreItem::Exported(Item::Function(index) | Item::Memory(index)) => Ok(index),
            _ => bail!(
                "a function of the canonical ABI is lifted, or given as an option, which is not supported"
            ),
        }
    }

    fn define_type(&mut self, own: usize, ty: ComponentType) -> Result<()> {
        let mut resource = None;
        if let ComponentType::Resource { dtor, .. } = ty {
            let destructor = dtor.map(|index| self.core_index(own, ExternalKind::Func, index)).transpose()?;
            let index = self.spaces[own].definitions[Kind::Type as usize].len();
            resource = Some(Resource::Own { instance: own, index, destructor });
        }
        self.define(own, Kind::Type, Definition::Type(resource));
        Ok(())
    }

    fn alias(&mut self, own: usize, alias: ComponentAlias<'a>) -> Result<()> {
        let (kind, definition) = match alias {
            ComponentAlias::CoreInstanceExport { kind, instance_index, name } => {
                let item = self.spaces[own].core_instances[instance_index as usize][name];
                self.spaces[own].core_items[kind as usize].push(item);
                return Ok(());
            }
            ComponentAlias::InstanceExport { kind, instance_index, name } => {
                let definition = match (self.get(own, Kind::Instance, instance_index)?, kind) {
                    (Definition::Instance(exports), _) => {
                        exports.get(name).context("an export is undefined")?.clone()
                    }
                    (Definition::ImportedInstance(interface), Kind::Func) => {
                        Definition::Function(Function::Imported(Imported { interface, name }))
                    }
                    (Definition::ImportedInstance(interface), Kind::Type) => {
                        Definition::Type(Some(Resource::Imported(Imported { interface, name })))
                    }
                    _ => bail!(
                        "unknown import {name:?}: an imported interface can hold only functions and types"
                    ),
                };
                (kind, definition)
            }
            ComponentAlias::Outer { kind, count, index } => {
                let kind = match kind {
                    ComponentOuterAliasKind::CoreType => return Ok(()),
                    ComponentOuterAliasKind::CoreModule => Kind::Module,
                    ComponentOuterAliasKind::Type => Kind::Type,
                    ComponentOuterAliasKind::Component => Kind::Component,
                };
                (kind, self.get((0..count).fold(own, |inner, _| self.spaces[inner].outer), kind, index)?)
            }
        };
        self.define(own, kind, definition);
        Ok(())
    }

    fn options(&self, own: usize, given: &[CanonicalOption]) -> Result<Options> {
        let (mut options, function) = (Options { instance: own, ..Options::default() }, |index| {
            self.core_index(own, ExternalKind::Func, index).map(Some)
        });
        for &option in given {
            match option {
                CanonicalOption::Memory(index) => {
                    options.memory = Some(self.core_index(own, ExternalKind::Memory, index)?)
                }
                CanonicalOption::Realloc(index) => options.realloc = function(index)?,
                CanonicalOption::PostReturn(index) => options.post_return = function(index)?,
                CanonicalOption::UTF16 => options.encoding = Encoding::Utf16,
                CanonicalOption::CompactUTF16 => options.encoding = Encoding::Latin1OrUtf16,
                _ => {}
            }
        }
        Ok(options)
    }

    fn canonical(&mut self, own: usize, function: CanonicalFunction) -> Result<()> {
        let resource = |index| match self.get(own, Kind::Type, index)? {
            Definition::Type(Some(resource)) => Ok(resource),
            _ => bail!("a resource type is undefined"),
        };
        let canonical = match function {
            CanonicalFunction::Lift { core_func_index, options, type_index: ty } => {
                let core = self.core_index(own, ExternalKind::Func, core_func_index)?;
                let lifted = Lifted { core, options: self.options(own, &options)?, ty };
                self.define(own, Kind::Func, Definition::Function(Function::Lifted(lifted)));
                return Ok(());
            }
            CanonicalFunction::Lower { func_index, options }
                if let Definition::Function(function) = self.get(own, Kind::Func, func_index)? =>
            {
                if let Function::Lifted(lifted) = function {
                    self.describe(lifted)?;
                }
                Canonical::Lowered(function, self.options(own, &options)?)
            }
            CanonicalFunction::ResourceNew { resource: index } => Canonical::New(resource(index)?, own),
            CanonicalFunction::ResourceRep { resource: index } => Canonical::Rep(resource(index)?, own),
            CanonicalFunction::ResourceDrop { resource: index } => Canonical::Drop(resource(index)?, own),
            other => bail!("unsupported function of the canonical ABI: {other:?}"),
        };
        self.spaces[own].core_items[ExternalKind::Func as usize].push(CoreItem::Canonical(canonical));
        Ok(())
    }

    /// Tells the fusion the types of a function that another component may call.
    fn describe(&mut self, lifted: Lifted) -> Result<()> {
        let typing = match &mut self.typing {
            Some(typing) => typing,
            none => none.insert(Typing::new(self.fusion.component)?),
        };
        let Spaces { offset, definitions, resources, .. } = &mut self.spaces[lifted.options.instance];
        let defined = [Kind::Type, Kind::Instance].map(|kind| &definitions[kind as usize][..]);
        self.fusion.describe(lifted, || typing.call_types(*offset, resources, defined, lifted.ty))
    }

    fn core_instance(&mut self, own: usize, instance: Instance<'a>) -> Result<()> {
        let exports = match instance {
            Instance::FromExports(exports) => {
                let items = exports
                    .iter()
                    .map(|export| Ok((export.name, self.core_item(own, export.kind, export.index)?)));
                items.collect::<Result<_>>()?
            }
            Instance::Instantiate { module_index, args } => {
                let Definition::Module(range) = self.get(own, Kind::Module, module_index)? else {
                    bail!("a module is undefined")
                };
                let args =
                    args.iter().map(|arg| (arg.name, &self.spaces[own].core_instances[arg.index as usize]));
                self.fusion.instantiate(self.module, range, &args.collect())?
            }
        };
        self.spaces[own].core_instances.push(exports);
        Ok(())
    }

    fn instance(&mut self, own: usize, instance: ComponentInstance<'a>, nesting: usize) -> Result<()> {
        let named = |name, kind, index| Ok((name, self.get(own, kind, index)?));
        let exports = match instance {
            ComponentInstance::FromExports(exports) => exports
                .iter()
                .map(|export| named(export.name.name, export.kind, export.index))
                .collect::<Result<_>>()?,
            ComponentInstance::Instantiate { component_index, args } => {
                let args =
                    args.iter().map(|arg| named(arg.name, arg.kind, arg.index)).collect::<Result<_>>()?;
                let Definition::Component(range, outer) = self.get(own, Kind::Component, component_index)?
                else {
                    bail!("a component is undefined")
                };
                self.instantiate(range, outer, Some(&args), nesting + 1)?
            }
        };
        self.define(own, Kind::Instance, Definition::Instance(exports.into()));
        Ok(())
    }
}
