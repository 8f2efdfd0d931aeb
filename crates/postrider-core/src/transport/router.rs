use std::collections::HashMap;

use postrider_syntax::subject::words;

use crate::{Destination, Route, Text};

/// Finds the queues that a route leads to, for transports whose server cannot.
///
/// Each exchange's patterns form a tree of words, so the cost of a look-up follows the subject's
/// length and not the number of bindings.
#[derive(Debug, Default)]
pub struct Router {
    roots: HashMap<String, usize>,
    nodes: Vec<Node>,
}

#[derive(Debug, Default)]
struct Node {
    children: HashMap<String, usize>,
    /// The child for `*`.
    one: Option<usize>,
    /// The child for `#`.
    many: Option<usize>,
    /// Whether this node is a `#`, and so can take any further word itself.
    repeats: bool,
    queues: Vec<Text>,
}

impl Router {
    /// Adds a binding, if it is new.
    pub fn bind(&mut self, exchange: &str, pattern: &str, queue: &str) {
        let fresh = self.nodes.len();
        let mut at = *self.roots.entry(exchange.into()).or_insert(fresh);
        self.grow_to(at, false);
        for word in words(pattern) {
            let fresh = self.nodes.len();
            let node = &mut self.nodes[at];
            at = *match word {
                "*" => node.one.get_or_insert(fresh),
                "#" => node.many.get_or_insert(fresh),
                word => node.children.entry(word.into()).or_insert(fresh),
            };
            self.grow_to(at, word == "#");
        }
        let queues = &mut self.nodes[at].queues;
        if !queues.iter().any(|bound| bound == queue) {
            queues.push(queue.into());
        }
    }

    /// The queues that get a message sent on `route`, each once.
    pub fn queues<'a>(&'a self, route: &'a Route) -> Vec<&'a Text> {
        let exchange = match &route.destination {
            Destination::Queue(queue) => return vec![queue],
            Destination::Exchange(exchange) => &**exchange,
        };
        let (mut reached, mut next) = (Vec::new(), Vec::new());
        self.reach(self.roots.get(exchange).copied(), &mut reached);
        for word in words(&route.subject) {
            for at in reached.drain(..) {
                let node = &self.nodes[at];
                self.reach(node.children.get(word).copied(), &mut next);
                self.reach(node.one, &mut next);
                self.reach(node.repeats.then_some(at), &mut next);
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut reached, &mut next);
        }
        let mut queues: Vec<_> = reached.iter().flat_map(|at| &self.nodes[*at].queues).collect();
        queues.sort_unstable();
        queues.dedup();
        queues
    }

    fn grow_to(&mut self, index: usize, repeats: bool) {
        if index == self.nodes.len() {
            self.nodes.push(Node { repeats, ..Node::default() });
        }
    }

    /// Adds a node, and each `#` after it, which may stand for no word.
    fn reach(&self, node: Option<usize>, reached: &mut Vec<usize>) {
        reached.extend(std::iter::successors(node, |at| self.nodes[*at].many));
    }
}
