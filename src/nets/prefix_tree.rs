//! A prefix tree (trie) that batches many short token sequences, so that a shared prefix is computed once.

use crate::compute::graph::MASKED;

/// A token, which attends only to itself and its ancestors.
#[derive(Clone, Copy, PartialEq)]
pub struct Node {
    pub token: u32,
    pub parent: Option<usize>,
    /// The token's position in its sequence.
    pub depth: usize,
}

#[derive(Default)]
pub struct PrefixTree {
    pub nodes: Vec<Node>,
}

impl PrefixTree {
    /// Adds a sequence, and returns the index of each of its tokens' nodes.
    pub fn insert(&mut self, tokens: &[u32]) -> Vec<usize> {
        let mut path = Vec::with_capacity(tokens.len());
        for (depth, &token) in tokens.iter().enumerate() {
            let node = Node { token, parent: path.last().copied(), depth };
            let index = self.nodes.iter().position(|known| *known == node).unwrap_or(self.nodes.len());
            if index == self.nodes.len() {
                self.nodes.push(node);
            }
            path.push(index);
        }
        path
    }
}

/// The additive `[count, count]` attention mask for tokens with these parents. A parent must come before its children.
pub fn attention_mask(parents: impl ExactSizeIterator<Item = Option<usize>>) -> Vec<f32> {
    let count = parents.len();
    let mut mask = vec![MASKED; count * count];
    for (node, parent) in parents.enumerate() {
        if let Some(parent) = parent {
            mask.copy_within(parent * count..(parent + 1) * count, node * count);
        }
        mask[node * count + node] = 0.0;
    }
    mask
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_share_their_prefix_and_do_not_see_each_other() {
        let mut tree = PrefixTree::default();
        assert_eq!([tree.insert(&[7, 8]), tree.insert(&[7, 9, 8])], [vec![0, 1], vec![0, 2, 3]]);
        let visible: Vec<u8> =
            attention_mask(tree.nodes.iter().map(|node| node.parent)).iter().map(|&m| u8::from(m == 0.0)).collect();
        assert_eq!(visible, [1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1]);
    }
}
