#pragma once

#include <map>
#include <span>
#include <string>

#include "weights/adapters/adapter_set.h"
#include "weights/checkpoint.h"

namespace shoal {

// Digests of a checkpoint's parts, by their names. It tells copies of different models apart, fine-tunes
// included, without reading much. It does not find a flipped bit.
using Fingerprint = std::map<std::string, std::string>;

// Of the configuration and of each shard's header and first page. `sampled` shards are also read at 32
// places.
Fingerprint take_fingerprint(const Checkpoint& checkpoint, std::span<const std::string> sampled);

// Reads a little of every tensor, so it also finds a fine-tune of a few. A pre-split checkpoint gives its
// original's.
std::string digest_of_weights(const Checkpoint& checkpoint);

// A digest of the status of the weight files that are on this node.
std::string stamp_of_weights(const Checkpoint& checkpoint);

// Of each adapter's settings and all of its weights.
Fingerprint take_fingerprint(const AdapterSet& adapters);

// One digest of all parts.
std::string digest_of(const Fingerprint& fingerprint);

}  // namespace shoal
