//! The types of a function that one component calls in another, and how the canonical ABI lays them out.

use super::items::Resource;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use wasmparser::PrimitiveValType as Primitive;
use wasmparser::component_types::{
    ComponentDefinedType as Defined, ComponentDefinedTypeId, ComponentFuncTypeId, ComponentValType,
    ResourceId,
};
use wasmparser::types::Types;

/// An index of [`CallTypes::all`].
pub(super) type TypeId = usize;

pub(super) enum Shape<'a> {
    /// A float is passed on as its bits, and so is an unsigned number here.
    Number {
        is_signed: bool,
    },
    Bool,
    Char,
    /// With how many there are.
    Flags(usize),
    String,
    List(TypeId),
    /// Or a tuple. Each field has its offset.
    Record(Vec<(TypeId, u32)>),
    /// Or an enum, an option or a result. Each case's value lies at `offset`.
    Variant {
        cases: Vec<Option<TypeId>>,
        tag_bytes: u32,
        offset: u32,
    },
    Own(Resource<'a>),
    Borrow(Resource<'a>),
}

/// The validator limits a type to a million parts, so its sizes fit.
pub(super) struct ValueType<'a> {
    pub shape: Shape<'a>,
    pub bytes: u32,
    pub align: u32,
    /// How many core values it is flattened to.
    pub flat: usize,
}

pub(super) struct CallTypes<'a> {
    /// Every type that the call uses, each after its parts.
    pub all: Vec<ValueType<'a>>,
    /// A record of them.
    pub params: TypeId,
    pub result: Option<TypeId>,
    /// How many fields, cases and other parts were read.
    pub parts: usize,
}

impl<'a> CallTypes<'a> {
    /// `types` and `resources` are those of the component that lifts the function.
    pub fn new(
        types: &Types,
        resources: &HashMap<ResourceId, Resource<'a>>,
        function: ComponentFuncTypeId,
    ) -> Result<Self> {
        let mut reader = Reader { types, resources, all: Vec::new(), known: HashMap::new(), parts: 0 };
        let params = reader.record(types[function].params.iter().map(|(_, ty)| *ty))?;
        let result = types[function].result.map(|ty| reader.read(ty)).transpose()?;
        Ok(Self { all: reader.all, params, result, parts: reader.parts })
    }
}

struct Reader<'a, 't> {
    types: &'t Types,
    resources: &'t HashMap<ResourceId, Resource<'a>>,
    all: Vec<ValueType<'a>>,
    known: HashMap<ComponentDefinedTypeId, TypeId>,
    parts: usize,
}

impl<'a> Reader<'a, '_> {
    fn add(&mut self, shape: Shape<'a>, bytes: u32, align: u32, flat: usize) -> TypeId {
        self.parts += match &shape {
            Shape::Record(fields) => fields.len(),
            Shape::Variant { cases, .. } => cases.len(),
            _ => 1,
        };
        self.all.push(ValueType { shape, bytes: bytes.next_multiple_of(align), align, flat });
        self.all.len() - 1
    }

    fn scalar(&mut self, shape: Shape<'a>, bytes: u32) -> TypeId {
        self.add(shape, bytes, bytes, 1)
    }

    fn read(&mut self, ty: ComponentValType) -> Result<TypeId> {
        match ty {
            ComponentValType::Primitive(primitive) => self.primitive(primitive),
            ComponentValType::Type(id) => {
                if !self.known.contains_key(&id) {
                    let read = self.defined(&self.types[id])?;
                    self.known.insert(id, read);
                }
                Ok(self.known[&id])
            }
        }
    }

    fn primitive(&mut self, primitive: Primitive) -> Result<TypeId> {
        use Primitive::*;
        let number = Shape::Number { is_signed: matches!(primitive, S8 | S16) };
        Ok(match primitive {
            Bool => self.scalar(Shape::Bool, 1),
            S8 | U8 => self.scalar(number, 1),
            S16 | U16 => self.scalar(number, 2),
            S32 | U32 | F32 => self.scalar(number, 4),
            S64 | U64 | F64 => self.scalar(number, 8),
            Char => self.scalar(Shape::Char, 4),
            String => self.add(Shape::String, 8, 4, 2),
            ErrorContext => bail!("unsupported type {primitive}"),
        })
    }

    fn defined(&mut self, ty: &Defined) -> Result<TypeId> {
        let resource = |id| self.resources.get(&id).copied().context("a resource type is undefined");
        Ok(match ty {
            Defined::Primitive(primitive) => self.primitive(*primitive)?,
            Defined::Record(record) => self.record(record.fields.values().copied())?,
            Defined::Tuple(tuple) => self.record(tuple.types.iter().copied())?,
            Defined::Variant(variant) => self.variant(variant.cases.values().map(|case| case.ty))?,
            Defined::Enum(names) => self.variant(names.iter().map(|_| None))?,
            Defined::Option { ty, .. } => self.variant([None, Some(*ty)])?,
            Defined::Result { ok, err, .. } => self.variant([*ok, *err])?,
            Defined::Flags(names) => {
                self.scalar(Shape::Flags(names.len()), bytes_for_bits(names.len() as u32))
            }
            Defined::List { element, .. } => {
                let element = self.read(*element)?;
                self.add(Shape::List(element), 8, 4, 2)
            }
            Defined::Own(id) => self.scalar(Shape::Own(resource(id.resource())?), 4),
            Defined::Borrow(id) => self.scalar(Shape::Borrow(resource(id.resource())?), 4),
            other => bail!("unsupported type {other:?}"),
        })
    }

    fn record(&mut self, fields: impl IntoIterator<Item = ComponentValType>) -> Result<TypeId> {
        let (mut placed, mut bytes, mut align, mut flat) = (Vec::new(), 0_u32, 1, 0);
        for field in fields {
            let id = self.read(field)?;
            let (field, offset) = (&self.all[id], bytes.next_multiple_of(self.all[id].align));
            placed.push((id, offset));
            (bytes, align, flat) = (offset + field.bytes, align.max(field.align), flat + field.flat);
        }
        Ok(self.add(Shape::Record(placed), bytes, align, flat))
    }

    fn variant(&mut self, cases: impl IntoIterator<Item = Option<ComponentValType>>) -> Result<TypeId> {
        let cases = cases.into_iter().map(|case| case.map(|ty| self.read(ty)).transpose());
        let cases = cases.collect::<Result<Vec<_>>>()?;
        let tag_bytes = bytes_for_bits(cases.len().next_power_of_two().ilog2());
        let (mut bytes, mut align, mut flat) = (0, tag_bytes, 0);
        for case in cases.iter().flatten().map(|&id| &self.all[id]) {
            (bytes, align, flat) = (bytes.max(case.bytes), align.max(case.align), flat.max(case.flat));
        }
        Ok(self.add(Shape::Variant { cases, tag_bytes, offset: align }, align + bytes, align, 1 + flat))
    }
}

/// 1, 2 or 4.
fn bytes_for_bits(bits: u32) -> u32 {
    bits.div_ceil(8).next_power_of_two()
}
