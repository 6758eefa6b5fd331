"""Members per second on a GPU, t = 0 to 1: on the device alone, and through `predict` with its copies."""

import torch
from harness import TIMES, fresh_states, seconds

import shoal
from shoal.emulators.optimisation import arithmetic
from shoal.emulators.stepping.networks.network import setting_tensors
from shoal.ensemble.running.catalogue import shipped

print(torch.cuda.get_device_name())
for name in (name for name in shipped() if name.startswith("burgers/")):
    predictor = shoal.load(name)
    model, count = predictor.model, 4096 if name == "burgers/stencil" else 512
    initial = fresh_states(count)
    network = model.architecture.build(model.problem)
    network.load_weights(model.weights)
    network.cuda().eval()
    states, settings = torch.from_numpy(initial).cuda(), setting_tensors([model.problem] * count, ["viscosity"], "cuda")

    @torch.inference_mode()
    @arithmetic("cuda")
    def on_device(network=network, states=states, settings=settings, step=model.card.step):
        list(network.frames(states, TIMES, step, settings))
        torch.cuda.synchronize()

    whole = seconds(lambda predictor=predictor, initial=initial: predictor.predict(initial, device="cuda"))
    print(f"{name:22}{count / seconds(on_device):10,.0f} on the device{count / whole:10,.0f} through predict")
