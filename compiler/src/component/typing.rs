//! Asks the validator for the types of the functions that components call in one another.

use super::handles::WASI_TYPES;
use super::items::{Definition, Imported, Resource};
use super::values::CallTypes;
use crate::validate::SUPPORTED;
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use wasmparser::component_types::{
    ComponentAnyTypeId, ComponentEntityType, ComponentInstanceTypeId, ResourceId,
};
use wasmparser::types::Types;
use wasmparser::{Parser, Payload, ValidPayload, Validator};

pub(super) struct Typing {
    /// The types of each component, by where it starts in the file.
    components: HashMap<usize, Types>,
}

/// The resources of one instance, as far as its index spaces have been read.
#[derive(Default)]
pub(super) struct KnownResources<'a> {
    by_id: Resources<'a>,
    /// The instances that have been searched, by their types and addresses. Many paths can lead to one.
    searched: HashSet<(ComponentInstanceTypeId, usize)>,
    types: usize,
    instances: usize,
}

type Resources<'a> = HashMap<ResourceId, Resource<'a>>;

impl Typing {
    pub fn new(component: &[u8]) -> Result<Self> {
        let (mut parser, mut validator) = (Parser::new(0), Validator::new_with_features(SUPPORTED));
        parser.set_features(SUPPORTED);
        let (mut open, mut all) = (Vec::new(), HashMap::new());
        for payload in parser.parse_all(component) {
            let payload = payload?;
            if let Payload::Version { range, .. } = &payload {
                open.push(range.start as usize);
            }
            if let ValidPayload::End(types) = validator.payload(&payload)? {
                all.extend(open.pop().map(|offset| (offset, types)));
            }
        }
        Ok(Self { components: all })
    }

    /// Those of the function type with this index, in an instance that has defined these types and instances so far.
    pub fn call_types<'a>(
        &self,
        offset: usize,
        known: &mut KnownResources<'a>,
        [defined_types, instances]: [&[Definition<'a>]; 2],
        index: u32,
    ) -> Result<CallTypes<'a>> {
        let types = &self.components[&offset];
        for (index, instance) in instances.iter().enumerate().skip(known.instances) {
            add_exported(known, types, types.component_instance_at(index as u32), instance);
        }
        for (index, definition) in defined_types.iter().enumerate().skip(known.types) {
            add(&mut known.by_id, types.component_any_type_at(index as u32), definition);
        }
        (known.types, known.instances) = (defined_types.len(), instances.len());
        CallTypes::new(types, &known.by_id, types.component_any_type_at(index).unwrap_func())
    }
}

/// Interfaces can give a resource new names. The first is that of the interface that defines it.
fn add<'a>(resources: &mut Resources<'a>, ty: ComponentAnyTypeId, definition: &Definition<'a>) {
    if let (ComponentAnyTypeId::Resource(id), Definition::Type(Some(resource))) = (ty, definition) {
        resources.entry(id.resource()).or_insert(*resource);
    }
}

fn add_exported<'a>(
    known: &mut KnownResources<'a>,
    types: &Types,
    id: ComponentInstanceTypeId,
    instance: &Definition<'a>,
) {
    let address = match instance {
        Definition::Instance(exports) => Rc::as_ptr(exports).addr(),
        Definition::ImportedInstance(interface) => interface.as_ptr().addr(),
        _ => return,
    };
    if !known.searched.insert((id, address)) {
        return;
    }
    for (name, export) in &types[id].exports {
        let definition = match instance {
            Definition::Instance(exports) => exports.get(&**name).cloned(),
            // Only WASI's resources can have handles.
            &Definition::ImportedInstance(interface) => {
                let name = WASI_TYPES.into_iter().find(|known| known == name).unwrap_or_default();
                Some(Definition::Type(Some(Resource::Imported(Imported { interface, name }))))
            }
            _ => None,
        };
        match (export.ty, definition) {
            (ComponentEntityType::Type { created, .. }, Some(definition)) => {
                add(&mut known.by_id, created, &definition)
            }
            (ComponentEntityType::Instance(inner), Some(definition @ Definition::Instance(_))) => {
                add_exported(known, types, inner, &definition)
            }
            _ => {}
        }
    }
}
