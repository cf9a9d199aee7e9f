"""The Kubeflow SDK's local hello-world, for the peers' Python.

Its one runtime would install torch for each job. That is taken out, in its favour.
"""

import os

from kubeflow.trainer import CustomTrainer, LocalProcessBackendConfig, TrainerClient
from kubeflow.trainer.backends.localprocess.constants import local_runtimes


def hello():
    import os  # the SDK runs this function's source alone
    import time

    with open(os.environ["STAMP"], "w") as stamp:
        print(time.time(), file=stamp)


(runtime,) = local_runtimes
runtime.trainer.packages, runtime.trainer.framework = [], "plain"
client = TrainerClient(backend_config=LocalProcessBackendConfig())
trainer = CustomTrainer(func=hello, env={"STAMP": os.environ["STAMP"]})
job = client.train(runtime=client.get_runtime(runtime.name), trainer=trainer)
print(*client.get_job_logs(job, follow=True))
