import torch
import torchvision

import kernbench

model = torchvision.models.resnet18(num_classes=10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
handle = kernbench.attach(model, optimizer, "eadk")  # the one line

for _ in range(3):
    x, y = torch.randn(8, 3, 32, 32), torch.randint(10, (8,))
    loss = torch.nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
