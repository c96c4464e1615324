"""From a decoder's configuration to its network."""

from raycap.models.aicrl import AttentionDecoder, ConditionedDecoder
from raycap.models.decoder import Decoder, DecoderConfig
from raycap.models.grounded import GroundedDecoder
from raycap.models.mgru import MultimodalDecoder


def build_decoder(config: DecoderConfig, vocabulary_size: int, vector_size: int) -> Decoder:
    match config.image:
        case "once":
            return MultimodalDecoder(config, vocabulary_size, vector_size)
        case "every-step":
            return ConditionedDecoder(config, vocabulary_size)
        case "attention":
            return AttentionDecoder(config, vocabulary_size)
        case "grounded":
            return GroundedDecoder(config, vocabulary_size, vector_size)
