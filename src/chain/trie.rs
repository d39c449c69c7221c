//! The root of a list's Merkle-Patricia trie. Nearly all its bytes are in the leaves, so those are hashed side by side.

use alloy_primitives::B256;
use alloy_rlp::Encodable;
use alloy_trie::{
    HashBuilder, Nibbles,
    nodes::LeafNodeRef,
    root::{adjust_index_for_rlp, ordered_trie_root_encoded},
};

use super::keccak::keccak256_each;

pub(super) fn root_of_list<T: AsRef<[u8]>>(items: &[T]) -> B256 {
    // A node shorter than a hash is not hashed at all, and a lone leaf has no branch to hang from.
    if items.len() < 2 || items.iter().any(|item| item.as_ref().len() < B256::len_bytes()) {
        return ordered_trie_root_encoded(items);
    }
    let in_key_order = || (0..items.len()).map(|rank| adjust_index_for_rlp(rank, items.len()));
    let keys: Vec<_> = in_key_order().map(|index| Nibbles::unpack(alloy_rlp::encode_fixed_size(&index))).collect();
    let (paths, leaves): (Vec<_>, Vec<_>) = (in_key_order().zip(&keys).enumerate())
        .map(|(rank, (index, key))| {
            // A leaf hangs one nibble below where its key parts from the nearer of its neighbours.
            let neighbours = [rank.wrapping_sub(1), rank + 1].into_iter().filter_map(|rank| keys.get(rank));
            let depth = 1 + neighbours.map(|other| key.common_prefix_length(other)).max().unwrap_or_default();
            let (rest, value) = (key.slice(depth..), items[index].as_ref());
            let mut leaf = Vec::with_capacity(value.len() + 32);
            LeafNodeRef::new(&rest, value).encode(&mut leaf);
            (key.slice(..depth), leaf)
        })
        .unzip();
    let mut trie = HashBuilder::default();
    paths.into_iter().zip(keccak256_each(&leaves)).for_each(|(path, hash)| trie.add_branch(path, hash, false));
    trie.root()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_is_the_one_that_alloy_computes_leaf_by_leaf() {
        let mut random = fastrand::Rng::with_seed(1);
        // Keys change their shape at 16, 128 and 256 items.
        for count in (0..20).chain(126..132).chain([144, 145, 256, 257, 258, 273]) {
            for shortest in [1, 32] {
                let item = |_| vec![random.u8(..); random.usize(shortest..70)];
                let items: Vec<_> = (0..count).map(item).collect();
                assert_eq!(root_of_list(&items), ordered_trie_root_encoded(&items), "{count} items");
            }
        }
    }
}
