"""The only classes that a model file can hold, by the names that it knows them by."""

from importlib import import_module
from typing import Any

from granum.runtime.errors import GranumError

# A name is part of the format and never changes. Where the class lives is not, and may.
CLASSES = {
    "AdaBoostClassifier": "meta.adaboost.AdaBoostClassifier",
    "AdaBoostRegressor": "meta.adaboost.AdaBoostRegressor",
    "AgentHistory": "rl.history.History",
    "AgentMemory": "engines.episodes.memory.Memory",
    "AgentSpaces": "rl.spaces.Spaces",
    "AnswerForm": "auto.goals.Form",
    "ArcingClassifier": "meta.arcing.ArcingClassifier",
    "AutoModel": "auto.model.AutoModel",
    "Autoencoder": "learners.autoencoder.Autoencoder",
    "BaggingClassifier": "meta.bagging.BaggingClassifier",
    "BaggingRegressor": "meta.bagging.BaggingRegressor",
    "Bandit": "rl.bandit.Bandit",
    "BayesianNetwork": "learners.bayesian_network.BayesianNetwork",
    "BayesianNetworkClassifier": "learners.bayesian_network.BayesianNetworkClassifier",
    "BeliefNetwork": "engines.moments.networks.model.BeliefNetwork",
    "Blend": "auto.blend.Blend",
    "CategoryColumn": "table.columns.CategoryColumn",
    "Centres": "engines.kmeans.model.Centres",
    "ColumnSummary": "evaluation.summaries.ColumnSummary",
    "Components": "engines.pca.model.Components",
    "DateColumn": "table.columns.DateColumn",
    "Decision": "auto.decisions.Decision",
    "DecisionTreeClassifier": "learners.tree.DecisionTreeClassifier",
    "DecisionTreeRegressor": "learners.tree.DecisionTreeRegressor",
    "Dyna": "rl.tabular.Dyna",
    "FuzzyKNeighborsClassifier": "learners.fuzzy_neighbors.FuzzyKNeighborsClassifier",
    "GaussianMixture": "learners.gaussian_mixture.GaussianMixture",
    "GaussianMixtureClassifier": "learners.mixture_classifier.GaussianMixtureClassifier",
    "GradientBoostingClassifier": "learners.boosting.GradientBoostingClassifier",
    "GradientBoostingRegressor": "learners.boosting.GradientBoostingRegressor",
    "Head": "auto.head.Head",
    "IgnoredColumn": "table.columns.IgnoredColumn",
    "KMeans": "learners.kmeans.KMeans",
    "KNeighborsClassifier": "learners.neighbor_votes.KNeighborsClassifier",
    "KNeighborsRegressor": "learners.neighbor_votes.KNeighborsRegressor",
    "KeptRows": "learners.neighbor_rows.KeptRows",
    "Kernel": "engines.convex.points.Kernel",
    "Leaderboard": "auto.leaderboard.Leaderboard",
    "LeaderboardEntry": "auto.leaderboard.Entry",
    "Lattice": "engines.maps.lattice.Lattice",
    "LinearSVC": "learners.linear.LinearSVC",
    "Lines": "engines.convex.linear.model.Lines",
    "LogisticRegression": "learners.linear.LogisticRegression",
    "MLPClassifier": "learners.mlp.MLPClassifier",
    "MLPRegressor": "learners.mlp.MLPRegressor",
    "Machine": "engines.convex.machine.Machine",
    "MatrixView": "table.matrix.MatrixView",
    "Maximiser": "engines.moments.mixtures.maximisation.Maximiser",
    "Mixture": "engines.moments.mixtures.model.Mixture",
    "Moments": "engines.moments.scatter.Moments",
    "Momentum": "engines.networks.training.Momentum",
    "MultiTarget": "meta.multi_target.MultiTarget",
    "MultiTaskNetwork": "learners.multi_task.MultiTaskNetwork",
    "NaiveBayes": "learners.naive_bayes.NaiveBayes",
    "NaiveBayesMixture": "learners.naive_mixture.NaiveBayesMixture",
    "NaiveModel": "engines.moments.naive.model.NaiveModel",
    "NearestNeighbors": "learners.neighbors.NearestNeighbors",
    "Network": "engines.networks.model.Network",
    "NetworkTask": "learners.network_tasks.NetworkTask",
    "NumberColumn": "table.columns.NumberColumn",
    "PCA": "learners.pca.PCA",
    "PegasosClassifier": "learners.pegasos.PegasosClassifier",
    "PrioritizedSweeping": "rl.tabular.PrioritizedSweeping",
    "QLearning": "rl.tabular.QLearning",
    "RandomForestClassifier": "learners.forest.RandomForestClassifier",
    "RandomForestRegressor": "learners.forest.RandomForestRegressor",
    "Reading": "engines.moments.reading.Reading",
    "Reinforce": "rl.reinforce.Reinforce",
    "RewardPenaltyNetwork": "rl.reward_penalty.RewardPenaltyNetwork",
    "Ridge": "learners.linear.Ridge",
    "RunningScale": "rl.features.Scale",
    "SVC": "learners.svm.SVC",
    "SVR": "learners.svm.SVR",
    "Sarsa": "rl.tabular.Sarsa",
    "Schema": "table.schema.Schema",
    "Scores": "evaluation.scores.Scores",
    "SelfOrganizingMap": "learners.maps.SelfOrganizingMap",
    "SelfTrainingClassifier": "meta.self_training.SelfTrainingClassifier",
    "Spread": "auto.spread.Spread",
    "StateGrid": "rl.states.Grid",
    "StateLabels": "rl.states.Labels",
    "States": "engines.moments.networks.states.States",
    "TDLambda": "rl.tabular.TDLambda",
    "TableSummary": "evaluation.summaries.TableSummary",
    "Tallies": "engines.moments.naive.tallies.Tallies",
    "TargetForm": "table.target_table.TargetForm",
    "TargetScale": "auto.target.Scale",
    "TextColumn": "table.columns.TextColumn",
    "TransductiveSVC": "learners.transductive.TransductiveSVC",
    "Trees": "engines.trees.model.Trees",
    "VotingClassifier": "meta.voting.VotingClassifier",
    "VotingRegressor": "meta.voting.VotingRegressor",
}

_NAMES = {f"granum.{home}": name for name, home in CLASSES.items()}


def stored_name(kind: type) -> str | None:
    """The name of exactly this class. A subclass has none, since it would come back as its parent."""
    return _NAMES.get(f"{kind.__module__}.{kind.__qualname__}")


def stored_class(name: str) -> Any:
    if name not in CLASSES:
        raise GranumError(f"it holds a {name!r}, which this release does not have")
    module, _, attribute = CLASSES[name].rpartition(".")
    return getattr(import_module(f"granum.{module}"), attribute)
