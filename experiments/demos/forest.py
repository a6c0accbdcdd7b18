"""Reads exact quantities off a small translation forest, then trains it by minimum risk.

python -m experiments.demos.forest --steps=20
"""

from experiments.support import cli

FLAGS, define = cli.new_flags()
_STEPS = define.integer("steps", 20, "Gradient steps.", lower_bound=0)

_REFERENCE = "a cat on the mat"


@cli.command(FLAGS, __doc__)
def main() -> None:
    import jax
    import jax.numpy as jnp
    import numpy as np
    import optax

    import semiring as sr

    forest = sr.cat_on_the_mat()
    graph, scores, lengths = forest.graph, forest.scores(), forest.lengths
    # Only the rule that writes "on" leads to the reference; each of its rivals costs 1.
    losses = forest.scores({"nothing": 1, "'s": 1, "of": 1})
    print(f'The forest of "dianzi shang de mao" holds {sr.count(graph)} translations.')
    print(f"  entropy: {sr.entropy(graph, scores):.3f} nats")
    mean = sr.expectation(graph, scores, lengths)
    variance = sr.covariance(graph, scores, lengths, lengths)
    print(f"  length: mean {mean:.2f} words, variance {variance:.4f}")

    risk = jax.jit(jax.value_and_grad(lambda w: sr.risk(graph, forest.scores(w), losses)))

    def report(moment: str, weights: jax.Array) -> None:
        best = " ".join(forest.words(sr.viterbi(graph, forest.scores(np.asarray(weights)))))
        print(f'  {moment}: risk {risk(weights)[0]:.3f}, best "{best}"')

    print(f'Training by jax.grad of the risk of missing "{_REFERENCE}":')
    weights = jnp.asarray(forest.weight_vector())
    report("before", weights)
    optimizer = optax.adam(0.2)
    state = optimizer.init(weights)
    for _ in range(_STEPS.value):
        updates, state = optimizer.update(risk(weights)[1], state)
        weights = jnp.asarray(optax.apply_updates(weights, updates))
    report(f"after {_STEPS.value} steps", weights)


if __name__ == "__main__":
    main()
