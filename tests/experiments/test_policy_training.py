import numpy as np

from leaksim.experiments.policy_training import train_policies


def test_policies_converge_to_optimal_action_for_each_penalty():
    """Actions above index 10 or 20, depending on the first feature, crash in 5% of windows.

    The last action has 5.5 or 3 more reward than the last safe one.
    """
    rng = np.random.default_rng(0)
    action_rewards = 0.25 * np.arange(33)
    features = np.column_stack([rng.integers(2, size=4000), np.ones(4000)])
    action_probabilities = train_policies(
        train_features=features,
        is_predicted_crash=(np.arange(33) > 10 + 10 * features[:, :1]) & (rng.random((4000, 1)) < 0.05),
        action_rewards=action_rewards,
        crash_penalties=np.array([8.0, 1024.0]),
        evaluation_features=np.array([[0, 1], [1, 1]]),
        seed=0,
        step_count=400,
    )
    np.testing.assert_allclose(action_probabilities @ action_rewards, [[8, 8], [2.5, 5]], atol=0.3)
