"""Where heads look and how alike patches are. Extraction has reduced each to a value per image."""

from tgo.formats.metric_info import SHARE
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import mean_over_images
from tgo.geometry.registry import metric
from tgo.geometry.tokens import Tokens

NO_ATTENTION = "this layer has no attention over all its tokens that tgo can read"


@metric("Attention distance", shape="tokens", bounds=(0, 2**0.5), matrix="heads", explains=True)
def attention_distance(tokens: Tokens) -> Estimate:
    """How far a patch looks on average, in image sides. Uniform attention gives about 0.5."""
    return _of_heads(tokens, "attention_distance", "the patches' places in the image are unknown")


@metric("Attention entropy", shape="tokens", bounds=SHARE, matrix="heads", explains=True)
def attention_entropy(tokens: Tokens) -> Estimate:
    """How evenly a token spreads its attention: 0 for one other token, 1 for all alike."""
    return _of_heads(tokens, "attention_entropy", NO_ATTENTION)


@metric("Attention to the prefix", shape="tokens", bounds=SHARE, matrix="heads", explains=True)
def attention_to_prefix(tokens: Tokens) -> Estimate:
    """The share of a patch's attention that goes to the class token and registers."""
    return _of_heads(tokens, "attention_to_prefix", "this layer has no class token or register")


@metric("Head diversity", shape="tokens", bounds=SHARE, explains=True)
def head_diversity(tokens: Tokens) -> Estimate:
    """How differently two heads attend: 0 for copies, 1 where they share no token.

    The mean Jensen–Shannon divergence between their rows, over ln 2.
    """
    return _of_heads(tokens, "head_diversity", "this layer has one head", by_head=False)


@metric("Token similarity", shape="tokens", changes_with=("shift",), bounds=(-1, 1), explains=True)
def token_similarity(tokens: Tokens) -> Estimate:
    """The mean cosine between two patches of one image."""
    return mean_over_images(tokens.per_image("token_similarity", "this layer has one patch")[:, 0])


@metric("Token norm ratio", shape="tokens", changes_with=("shift",), bounds=(1, None))
def token_norm_ratio(tokens: Tokens) -> Estimate:
    """An image's largest patch norm over its median one. Artefact tokens make it large."""
    values = tokens.per_image("token_norm_ratio", "this layer has one patch")[:, 0]
    if not values.all():
        raise Undefined("most patches of an image are zero")
    return mean_over_images(values)


def _of_heads(tokens: Tokens, kind: str, reason: str, by_head: bool = True) -> Estimate:
    tokens.per_image("attention_entropy", NO_ATTENTION)
    values = tokens.per_image(kind, reason)
    return mean_over_images(values.mean(axis=1), values.mean(axis=0) if by_head else None)
