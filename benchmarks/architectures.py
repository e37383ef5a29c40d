"""Every penalty with `layers="auto"` on networks of torchvision, timm and transformers, with random weights.

    python -m benchmarks.architectures [--only NAME,...] [--methods so,eadk] [--normalize]

For each network, every matrix parameter must be covered or listed. For each penalty, value and gradient must be
finite over all covered layers, and the fast engine must agree with the float64 reference on a sample of them.
`ph0` runs on the sample alone, as ripser takes seconds for a wide layer. It exits 1 on a failure.
"""

import argparse
import sys

import timm
import torch
import torchvision
import transformers

import kernbench
from kernbench.checks.agreement import TOLERANCE, engine_errors
from kernbench.regularizers.methods.registry import penalties

SAMPLE, MOST_SAMPLED = 4, 1 << 17  # layers, and entries in one
MOST_FILTERS, MOST_GROUPS = 512, 32  # the reference takes one group at a time


def vision(name, **settings):
    return lambda: torchvision.models.get_model(name, num_classes=10, **settings)


def from_timm(name, **settings):
    return lambda: timm.create_model(name, num_classes=10, **settings)


def hugging_face(kind, **settings):
    def make():
        model = getattr(transformers, kind)
        return model(model.config_class(**settings))

    return make


BLOCKS = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
WORDS = {"vocab_size": 500, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
HALVES = {"d_model": 128, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 256, "decoder_ffn_dim": 256}
HALVES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
VIT = {"image_size": 32, "patch_size": 8, "num_layers": 3, "num_heads": 4, "hidden_dim": 128, "mlp_dim": 512}
NETWORKS = {
    "torchvision/resnet18": vision("resnet18"),
    "torchvision/resnext50_32x4d": vision("resnext50_32x4d"),
    "torchvision/vgg11": vision("vgg11"),
    "torchvision/densenet121": vision("densenet121"),
    "torchvision/googlenet": vision("googlenet", init_weights=False),
    "torchvision/squeezenet1_1": vision("squeezenet1_1"),
    "torchvision/mobilenet_v2": vision("mobilenet_v2"),
    "torchvision/mobilenet_v3_small": vision("mobilenet_v3_small"),
    "torchvision/shufflenet_v2_x0_5": vision("shufflenet_v2_x0_5"),
    "torchvision/r3d_18": vision("r3d_18"),
    "torchvision/vit": lambda: torchvision.models.VisionTransformer(**VIT, num_classes=10),
    "timm/convnext_atto": from_timm("convnext_atto"),
    "timm/efficientnet_b0": from_timm("efficientnet_b0"),
    "timm/regnety_002": from_timm("regnety_002"),
    "timm/nf_regnet_b0": from_timm("nf_regnet_b0"),
    "timm/mobilevit_xxs": from_timm("mobilevit_xxs"),
    "timm/deit_tiny_distilled": from_timm("deit_tiny_distilled_patch16_224", depth=4),
    "timm/swin": from_timm("swin_tiny_patch4_window7_224", embed_dim=24, depths=(2, 2, 2, 2)),
    "timm/mixer": lambda: timm.models.MlpMixer(num_classes=10, patch_size=32, embed_dim=128, num_blocks=3),
    "transformers/bert": hugging_face("BertForPreTraining", **BLOCKS, **WORDS),
    "transformers/gpt2": hugging_face("GPT2LMHeadModel", n_embd=128, n_layer=2, n_head=4, **WORDS),
    "transformers/llama": hugging_face("LlamaForCausalLM", **BLOCKS, **WORDS, num_key_value_heads=2),
    "transformers/mixtral": hugging_face("MixtralForCausalLM", **BLOCKS, **WORDS, num_key_value_heads=2),
    "transformers/t5": hugging_face("T5ForConditionalGeneration", d_model=128, d_ff=256, num_layers=2, vocab_size=500),
    "transformers/whisper": hugging_face(
        "WhisperForConditionalGeneration", decoder_start_token_id=1, **HALVES, **WORDS
    ),
    "transformers/wav2vec2": hugging_face("Wav2Vec2ForCTC", **BLOCKS, conv_dim=(64,) * 7),
}


def unaccounted(model, regularizer):
    """The matrix parameters that are neither penalised nor listed, by themselves or as their layer."""
    listed, penalised = set(regularizer.skipped), set(regularizer.parameters())
    missing = []
    for name, parameter in model.named_parameters():
        layer = name.partition(".parametrizations.")[0].removesuffix(".weight").replace(".in_proj_weight", ".q")
        if parameter.ndim > 1 and parameter not in penalised and layer not in listed:
            missing.append(name)
    return missing


def sample(layers):
    """Small ones of unlike shapes, spread over the network."""
    small = {}
    for layer in layers:
        weight, groups = layer.weight.detach(), layer.layout.groups
        if groups > MOST_GROUPS:
            weight, groups = weight[: len(weight) // groups * MOST_GROUPS], MOST_GROUPS
        if weight.numel() <= MOST_SAMPLED and len(weight) <= MOST_FILTERS:
            small.setdefault((layer.shape, layer.layout), (layer, weight, layer.layout._replace(groups=groups)))
    found = list(small.values())
    return found[:: max(1, len(found) // SAMPLE)][:SAMPLE]


def examine(model, method, normalize=False):
    """The largest error on the sample, and what is wrong."""
    regularizer = kernbench.Regularizer(model, method, layers="auto", normalize=normalize)
    faults = [f"{name} is neither covered nor listed" for name in unaccounted(model, regularizer)]
    if not regularizer.penalty.on_host:
        value = regularizer()
        gradients = torch.autograd.grad(value, regularizer.parameters())
        if not (value.isfinite() and all(gradient.isfinite().all() for gradient in gradients)):
            faults.append("not finite")
        if not any(gradient.any() for gradient in gradients):
            faults.append("no gradient")
    errors = {
        layer.name: max(engine_errors(method, weight, normalize=normalize, **layout._asdict()))
        for layer, weight, layout in sample(regularizer.layers)
    }
    faults += [f"{name} is off by {error:.1e}" for name, error in errors.items() if not error <= TOLERANCE]
    return max(errors.values()), faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=",".join(NETWORKS))
    parser.add_argument("--methods", default=",".join(penalties()))
    parser.add_argument("--normalize", action="store_true")
    given, failed = parser.parse_args(), False
    for name in given.only.split(","):
        torch.manual_seed(0)
        model = NETWORKS[name]()
        plain = kernbench.Regularizer(model, "so", layers="auto")
        results = {method: examine(model, method, given.normalize) for method in given.methods.split(",")}
        worst = max(results, key=lambda method: results[method][0])
        kinds = "+".join(sorted({layer.kind for layer in plain.layers}))
        counts = f"{len(plain.layers):4} covered{len(plain.skipped):4} listed"
        print(f"{name:32}{counts}  {kinds:22} largest error {results[worst][0]:.0e} ({worst})", flush=True)
        for method, (_, faults) in results.items():
            for fault in faults:
                print(f"  FAILED {method}: {fault}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
