"""Classical machine learning for tables as they are."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the names of `_HOMES` again, for editors and type checkers
    from granum.auto.labelling import machine_label as machine_label
    from granum.auto.model import AutoModel as AutoModel
    from granum.auto.model import fit as fit
    from granum.evaluation.curves import learning_curve as learning_curve
    from granum.evaluation.curves import validation_curve as validation_curve
    from granum.evaluation.decomposition import bias_variance as bias_variance
    from granum.evaluation.drift import drift as drift
    from granum.evaluation.representativeness import representativeness as representativeness
    from granum.evaluation.scores import Scores as Scores
    from granum.evaluation.validation import cross_validate as cross_validate
    from granum.evaluation.validation import evaluate as evaluate
    from granum.learners.autoencoder import Autoencoder as Autoencoder
    from granum.learners.bayesian_network import BayesianNetwork as BayesianNetwork
    from granum.learners.bayesian_network import BayesianNetworkClassifier as BayesianNetworkClassifier
    from granum.learners.boosting import GradientBoostingClassifier as GradientBoostingClassifier
    from granum.learners.boosting import GradientBoostingRegressor as GradientBoostingRegressor
    from granum.learners.forest import RandomForestClassifier as RandomForestClassifier
    from granum.learners.forest import RandomForestRegressor as RandomForestRegressor
    from granum.learners.fuzzy_neighbors import FuzzyKNeighborsClassifier as FuzzyKNeighborsClassifier
    from granum.learners.fuzzy_rules import FuzzyRuleClassifier as FuzzyRuleClassifier
    from granum.learners.gaussian_mixture import GaussianMixture as GaussianMixture
    from granum.learners.kmeans import KMeans as KMeans
    from granum.learners.linear import LinearSVC as LinearSVC
    from granum.learners.linear import LogisticRegression as LogisticRegression
    from granum.learners.linear import Ridge as Ridge
    from granum.learners.maps import SelfOrganizingMap as SelfOrganizingMap
    from granum.learners.mixture_classifier import GaussianMixtureClassifier as GaussianMixtureClassifier
    from granum.learners.mlp import MLPClassifier as MLPClassifier
    from granum.learners.mlp import MLPRegressor as MLPRegressor
    from granum.learners.multi_task import MultiTaskNetwork as MultiTaskNetwork
    from granum.learners.naive_bayes import NaiveBayes as NaiveBayes
    from granum.learners.naive_mixture import NaiveBayesMixture as NaiveBayesMixture
    from granum.learners.neighbor_votes import KNeighborsClassifier as KNeighborsClassifier
    from granum.learners.neighbor_votes import KNeighborsRegressor as KNeighborsRegressor
    from granum.learners.neighbors import NearestNeighbors as NearestNeighbors
    from granum.learners.pca import PCA as PCA
    from granum.learners.pegasos import PegasosClassifier as PegasosClassifier
    from granum.learners.svm import SVC as SVC
    from granum.learners.svm import SVR as SVR
    from granum.learners.transductive import TransductiveSVC as TransductiveSVC
    from granum.learners.tree import DecisionTreeClassifier as DecisionTreeClassifier
    from granum.learners.tree import DecisionTreeRegressor as DecisionTreeRegressor
    from granum.meta.abstaining import AbstainingClassifier as AbstainingClassifier
    from granum.meta.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from granum.meta.adaboost import AdaBoostRegressor as AdaBoostRegressor
    from granum.meta.arcing import ArcingClassifier as ArcingClassifier
    from granum.meta.bagging import BaggingClassifier as BaggingClassifier
    from granum.meta.bagging import BaggingRegressor as BaggingRegressor
    from granum.meta.binary_relevance import BinaryRelevance as BinaryRelevance
    from granum.meta.chain import ClassifierChain as ClassifierChain
    from granum.meta.label_sets import LabelCopy as LabelCopy
    from granum.meta.label_sets import LabelPowerset as LabelPowerset
    from granum.meta.multi_target import MultiTarget as MultiTarget
    from granum.meta.probabilistic_voting import ProbabilisticVoting as ProbabilisticVoting
    from granum.meta.self_training import SelfTrainingClassifier as SelfTrainingClassifier
    from granum.meta.subsets import SubsetEnsemble as SubsetEnsemble
    from granum.meta.voting import VotingClassifier as VotingClassifier
    from granum.meta.voting import VotingRegressor as VotingRegressor
    from granum.reporting.page import report as report
    from granum.runtime.errors import GranumError as GranumError
    from granum.runtime.errors import GranumWarning as GranumWarning
    from granum.runtime.settings import config as config
    from granum.sampling.splits import SemiRandomKFold as SemiRandomKFold
    from granum.sampling.splits import split as split
    from granum.store.model_file import load as load
    from granum.store.model_file import save as save
    from granum.table.reading.reader import read as read
    from granum.table.schema import Schema as Schema

__version__ = "0.1.0"

# Names load on first use, so that `import granum` and `granum --help` never wait for Numba or scikit-learn.
_HOMES = {
    "AbstainingClassifier": "meta.abstaining",
    "AdaBoostClassifier": "meta.adaboost",
    "AdaBoostRegressor": "meta.adaboost",
    "ArcingClassifier": "meta.arcing",
    "AutoModel": "auto.model",
    "Autoencoder": "learners.autoencoder",
    "BaggingClassifier": "meta.bagging",
    "BaggingRegressor": "meta.bagging",
    "BayesianNetwork": "learners.bayesian_network",
    "BayesianNetworkClassifier": "learners.bayesian_network",
    "BinaryRelevance": "meta.binary_relevance",
    "ClassifierChain": "meta.chain",
    "DecisionTreeClassifier": "learners.tree",
    "DecisionTreeRegressor": "learners.tree",
    "FuzzyKNeighborsClassifier": "learners.fuzzy_neighbors",
    "FuzzyRuleClassifier": "learners.fuzzy_rules",
    "GaussianMixture": "learners.gaussian_mixture",
    "GaussianMixtureClassifier": "learners.mixture_classifier",
    "GradientBoostingClassifier": "learners.boosting",
    "GradientBoostingRegressor": "learners.boosting",
    "GranumError": "runtime.errors",
    "GranumWarning": "runtime.errors",
    "KMeans": "learners.kmeans",
    "KNeighborsClassifier": "learners.neighbor_votes",
    "KNeighborsRegressor": "learners.neighbor_votes",
    "LabelCopy": "meta.label_sets",
    "LabelPowerset": "meta.label_sets",
    "LinearSVC": "learners.linear",
    "LogisticRegression": "learners.linear",
    "MLPClassifier": "learners.mlp",
    "MLPRegressor": "learners.mlp",
    "MultiTarget": "meta.multi_target",
    "MultiTaskNetwork": "learners.multi_task",
    "NaiveBayes": "learners.naive_bayes",
    "NaiveBayesMixture": "learners.naive_mixture",
    "NearestNeighbors": "learners.neighbors",
    "PCA": "learners.pca",
    "PegasosClassifier": "learners.pegasos",
    "ProbabilisticVoting": "meta.probabilistic_voting",
    "RandomForestClassifier": "learners.forest",
    "RandomForestRegressor": "learners.forest",
    "Ridge": "learners.linear",
    "SVC": "learners.svm",
    "SVR": "learners.svm",
    "Schema": "table.schema",
    "Scores": "evaluation.scores",
    "SelfOrganizingMap": "learners.maps",
    "SelfTrainingClassifier": "meta.self_training",
    "SemiRandomKFold": "sampling.splits",
    "SubsetEnsemble": "meta.subsets",
    "TransductiveSVC": "learners.transductive",
    "VotingClassifier": "meta.voting",
    "VotingRegressor": "meta.voting",
    "bias_variance": "evaluation.decomposition",
    "config": "runtime.settings",
    "cross_validate": "evaluation.validation",
    "drift": "evaluation.drift",
    "evaluate": "evaluation.validation",
    "fit": "auto.model",
    "learning_curve": "evaluation.curves",
    "load": "store.model_file",
    "machine_label": "auto.labelling",
    "read": "table.reading.reader",
    "representativeness": "evaluation.representativeness",
    "report": "reporting.page",
    "save": "store.model_file",
    "split": "sampling.splits",
    "validation_curve": "evaluation.curves",
}

__all__ = sorted(_HOMES)  # noqa: PLE0605


def _load(name: str) -> object:
    if name == "rl":
        return import_module("granum.rl")
    if name not in _HOMES:
        raise AttributeError(f"module 'granum' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"granum.{_HOMES[name]}"), name)
    return value


if not TYPE_CHECKING:  # or a misspelt name would pass for an object
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__", "rl"]
