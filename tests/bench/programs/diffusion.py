"""One image from a pipeline of Stable Diffusion 1's shape, under diffusers' model offloading.

It has seeded random weights, in float16, and no text encoder. `small` has a sixth of the weights.
"""

import diffusers
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel

from tests.bench.programs.turns import Work, digest


def offload(size: str = "") -> Work:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    is_small = size == "small"
    widths = (128, 256, 512, 512) if is_small else (320, 640, 1280, 1280)
    with torch.device("cuda"):
        unet = UNet2DConditionModel(64, block_out_channels=widths, cross_attention_dim=768).half()
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        ).half()
        prompt, no_prompt = torch.randn(2, 1, 77, 768).half()
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = StableDiffusionPipeline(
        vae, None, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    pipeline.enable_model_cpu_offload()
    pipeline.set_progress_bar_config(disable=True)
    images: list[object] = []

    def step() -> None:
        images[:] = pipeline(
            prompt_embeds=prompt,
            negative_prompt_embeds=no_prompt,
            num_inference_steps=2 if is_small else 20,
            generator=torch.Generator().manual_seed(0),
            output_type="np",
        ).images

    return Work(step, lambda: digest(images[0]))
