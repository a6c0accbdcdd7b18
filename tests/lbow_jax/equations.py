"""Every model's losses, one sentence and one word at a time in NumPy, with nothing hoisted."""

import numpy as np
from scipy.special import expit, softmax

from lbow_jax.data.vocabulary import END, PAD, START, UNKNOWN


def embedding_of(p):
    return p["decoder"]["words"]["embedding"]


def affine(weights, x):
    return x @ weights["kernel"] + weights["bias"]


def word_probabilities(weights, embedding, x):
    kernel = weights.get("word_kernel", embedding[:, : x.shape[-1]])
    return softmax(x @ kernel.T + weights["word_bias"], axis=-1)


def stack_step(layers, states, x):
    for depth, layer in enumerate(layers):
        cell, hidden = states[depth]
        i, f, g, o = np.split(affine(layer["input"], x) + hidden @ layer["recurrent"], 4)
        cell = expit(f + 1) * cell + expit(i) * np.tanh(g)
        states[depth] = cell, expit(o) * np.tanh(cell)
        x = x + states[depth][1]
    return x


def weigh(query, slots):
    return softmax(slots @ query / np.sqrt(len(query)))


def attention(query, slots):
    return weigh(query, slots) @ slots if len(slots) else 0


def encode(config, p, source):
    last = [(np.zeros(config.width),) * 2] * config.layers
    layers = [p["encoder"][f"layers_{depth}"] for depth in range(config.layers)]
    words = [START, *(w if w < len(embedding_of(p)) else UNKNOWN for w in source if w != PAD)]
    return np.array([stack_step(layers, last, embedding_of(p)[w]) for w in words]), last


def position_votes(p, encoded):
    heads = p["latent"]["planner"].values()
    return sum(word_probabilities(h, embedding_of(p), affine(h["hidden"], encoded)) for h in heads)


def decoder_input(config, p, word, hidden, encoded, bag):
    x = np.vstack([embedding_of(p), *([] if encoded is None else encoded[1:])])[word]
    if config.model in ("seq2seq", "vae"):
        return x
    if config.model == "seq2seq_attn":
        return x + hidden + attention(hidden, encoded)
    if config.model in ("bow_hard", "cheating_bow"):
        return x + hidden + attention(hidden, bag)
    query = affine(p["decoder"]["query"], hidden)
    x = x + hidden + affine(p["decoder"]["bag_value"], attention(query, bag))
    x = x + affine(p["decoder"]["source_value"], attention(query, encoded))
    return x + bag.mean(0) if config.bag_embedding else x


def next_word(config, p, output, bag, top, source, encoded):
    decoder = p["decoder"]["words"]
    narrow = affine(decoder["narrow"], output) if config.output_width else output
    generated = word_probabilities(decoder, embedding_of(p), narrow)
    copyable = [(top, bag, 3)] if config.copy_from_bag else []
    copyable += [(source[source != PAD], encoded[1:], 1)] if config.copy_from_source else []
    pointers = [decoder[f"pointers_{index}"] for index in range(len(copyable))]
    shares = softmax([0, *(affine(pointer["gate"], output)[0] for pointer in pointers)])
    probabilities = np.append(shares[0] * generated, np.zeros(len(source)))
    for share, pointer, (words, slots, heads) in zip(shares[1:], pointers, copyable, strict=True):
        queries = np.split(affine(pointer["queries"], output), heads)
        weights = np.mean([weigh(query, slots) for query in queries], axis=0)
        np.add.at(probabilities, words, share * weights)
    return probabilities


def losses_by_the_equations(config, p, batch, normals):
    """The losses and monitors by name. `normals` holds each source's Gaussian noise."""
    words, bags, divergences, modes, target_modes = [], [], [], [], []
    embedding = embedding_of(p)
    layers = [p["decoder"][f"layers_{depth}"] for depth in range(config.layers)]
    for source, targets, wanted, own_bags, normal in zip(*batch[:4], normals, strict=True):
        encoded = bag = top = None
        if config.model != "cheating_bow":
            encoded, first = encode(config, p, source)
        if config.model == "vae":
            mean, scale = np.split(affine(p["latent"]["gaussian"], encoded.mean(0)), 2)
            first = [(mean + scale * normal,) * 2] * config.layers
            variance = scale**2 + 1e-6
            divergences.append(np.sum(mean**2 + variance - 1 - np.log(variance)) / 2)
        if "planner" in p.get("latent", {}):
            votes, wanted = position_votes(p, encoded).sum(0), wanted[wanted != PAD]
            bags.append(-np.log(votes[wanted] + 1e-6).sum() / (len(wanted) + 1))
            modes.append((votes > 0.5).sum())
            target_modes.append(len(wanted))
            top = np.argsort(-votes)[: config.bag_size]
            bag = votes[top, None] * embedding[top]
            first = [(cell, hidden + bag.mean(0)) for cell, hidden in first]
        for row, own in zip(targets, own_bags, strict=True):
            if row[0] == PAD:
                continue
            if config.model in ("bow_hard", "cheating_bow"):
                bag = embedding[own[own != PAD]]
                first = [(bag.sum(0) / config.bag_size,) * 2] * config.layers
            states, target = list(first), row[row != PAD]
            for word, label in zip([START, *target], [*target, END], strict=True):
                x = decoder_input(config, p, word, states[-1][1], encoded, bag)
                output = stack_step(layers, states, x)
                words.append(
                    -np.log(next_word(config, p, output, bag, top, source, encoded)[label])
                )
    found = {"words": words, "bag": bags, "divergence": divergences}
    found |= {"modes": modes, "target_modes": target_modes}
    return {name: np.mean(values) for name, values in found.items() if values}
