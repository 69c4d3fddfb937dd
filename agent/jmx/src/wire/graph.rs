//! A decoded object graph, and the JDK classes that it can turn into [`Value`]s.

use std::{collections::BTreeMap, sync::Arc};

use super::stream::{DecodeError, Decoded, MAX_DEPTH, MAX_ITEMS};
use crate::Value;

/// Nodes by handle. The graph may have cycles: a Throwable is often its own cause.
#[derive(Default)]
pub(super) struct Graph(Vec<Node>);

pub(super) enum Element {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Block(Box<[u8]>),
    Handle(usize),
}

pub(super) enum Node {
    /// Its handle is given out, but its contents are still being read.
    Open,
    Text(Arc<str>),
    Class(Arc<Class>),
    Array(Vec<Element>),
    Object(Object),
}

pub(super) struct Class {
    pub name: Arc<str>,
    pub flags: u8,
    pub fields: Vec<Field>,
    pub parent: Option<Arc<Class>>,
}

pub(super) struct Field {
    pub code: u8,
    pub name: Arc<str>,
}

pub(super) struct Object {
    pub class: Arc<Class>,
    pub fields: Vec<(Arc<str>, Element)>,
    /// Whatever the `writeObject` methods of its classes appended.
    pub custom: Vec<Element>,
}

impl Class {
    pub(super) fn hierarchy(&self) -> impl Iterator<Item = &Class> {
        std::iter::successors(Some(self), |class| class.parent.as_deref())
    }
}

impl Object {
    pub(super) fn field(&self, name: &str) -> &Element {
        let found = self.fields.iter().find(|(field, _)| &**field == name);
        found.map_or(&Element::Null, |(_, item)| item)
    }

    /// The elements of a collection, without the block that holds its size.
    pub(super) fn members(&self) -> impl Iterator<Item = &Element> {
        self.custom.iter().filter(|item| !matches!(item, Element::Block(_)))
    }

    fn is_any(&self, classes: &[&str]) -> bool {
        self.class.hierarchy().any(|class| classes.contains(&&*class.name))
    }
}

impl Graph {
    pub(super) fn reserve(&mut self) -> usize {
        self.0.push(Node::Open);
        self.0.len() - 1
    }

    pub(super) fn fill(&mut self, slot: usize, node: Node) -> Element {
        self.0[slot] = node;
        Element::Handle(slot)
    }

    pub(super) fn add(&mut self, node: Node) -> Element {
        let slot = self.reserve();
        self.fill(slot, node)
    }

    pub(super) fn handle(&self, index: usize) -> Option<Element> {
        (index < self.0.len()).then_some(Element::Handle(index))
    }

    pub(super) fn node(&self, item: &Element) -> Option<&Node> {
        match item {
            Element::Handle(index) => self.0.get(*index),
            _ => None,
        }
    }

    pub(super) fn object(&self, item: &Element) -> Option<&Object> {
        match self.node(item)? {
            Node::Object(object) => Some(object),
            _ => None,
        }
    }

    /// A string, or the text of an `ObjectName`.
    pub(super) fn text(&self, item: &Element) -> Option<&Arc<str>> {
        let name =
            self.object(item).filter(|object| object.is_any(&["javax.management.ObjectName"]));
        match self.node(name.and_then(|name| name.members().next()).unwrap_or(item))? {
            Node::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn value(&self, item: &Element) -> Decoded<Value> {
        TreeBuilder { graph: self, items: 0 }.value(item, 0)
    }
}

/// Turns the graph into a tree. Shared nodes are copied, so the copies are counted again.
struct TreeBuilder<'a> {
    graph: &'a Graph,
    items: usize,
}

impl<'a> TreeBuilder<'a> {
    fn value(&mut self, item: &Element, depth: usize) -> Decoded<Value> {
        self.count_items(1)?;
        if depth > MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        if let Some(text) = self.graph.text(item) {
            return Ok(Value::Text(text.clone()));
        }
        match (item, self.graph.node(item)) {
            (Element::Bool(flag), _) => Ok(Value::Bool(*flag)),
            (Element::Integer(number), _) => Ok(Value::Integer(*number)),
            (Element::Float(number), _) => Ok(Value::Float(*number)),
            (_, Some(Node::Array(elements))) => self.list(elements.iter(), depth),
            (_, Some(Node::Object(object))) => self.object(object, depth),
            _ => Ok(Value::Null),
        }
    }

    fn object(&mut self, object: &'a Object, depth: usize) -> Decoded<Value> {
        // Finding a field or skipping a block is work too, and a shared node repeats it.
        self.count_items((object.fields.len() + object.custom.len()) / 16)?;
        let graph = self.graph;
        let is_boxed = object.is_any(&["java.lang.Number", "java.lang.Boolean"]);
        match &*object.class.name {
            "javax.management.openmbean.CompositeDataSupport" => {
                self.value(object.field("contents"), depth + 1)
            }
            "javax.management.openmbean.TabularDataSupport" => {
                self.value(object.field("dataMap"), depth + 1)
            }
            "javax.management.AttributeList" => {
                let attributes = object.members().filter_map(|member| graph.object(member));
                let attributes = attributes.filter(|attribute| attribute.fields.len() == 2);
                let pairs = attributes.map(|each| (each.field("name"), each.field("value")));
                self.map(pairs.collect(), depth)
            }
            _ if is_boxed && !matches!(object.field("value"), Element::Null) => {
                self.value(object.field("value"), depth + 1)
            }
            _ if object.is_any(&["java.util.HashMap", "java.util.TreeMap"]) => {
                let values = object.members().skip(1).step_by(2);
                self.map(object.members().step_by(2).zip(values).collect(), depth)
            }
            _ if object.is_any(&["java.util.ArrayList", "java.util.HashSet"]) => {
                self.list(object.members(), depth)
            }
            _ => Ok(Value::Opaque(object.class.name.clone())),
        }
    }

    fn list(&mut self, items: impl Iterator<Item = &'a Element>, depth: usize) -> Decoded<Value> {
        items.map(|item| self.value(item, depth + 1)).collect::<Result<_, _>>().map(Value::List)
    }

    /// A map whose keys are not text, as in tabular data, becomes the list of its values.
    fn map(&mut self, pairs: Vec<(&'a Element, &'a Element)>, depth: usize) -> Decoded<Value> {
        let keys: Option<Vec<_>> = pairs.iter().map(|(key, _)| self.graph.text(key)).collect();
        let Some(keys) = keys else {
            return self.list(pairs.into_iter().map(|(_, value)| value), depth);
        };
        let mut members = BTreeMap::new();
        for (key, (_, value)) in keys.into_iter().zip(pairs) {
            self.count_items(key.len() / 64)?;
            members.insert(key.clone(), self.value(value, depth + 1)?);
        }
        Ok(Value::Composite(members))
    }

    fn count_items(&mut self, items: usize) -> Decoded<()> {
        self.items += items;
        if self.items > MAX_ITEMS { Err(DecodeError::TooManyItems) } else { Ok(()) }
    }
}
