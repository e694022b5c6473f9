"""A connection to Triton's gRPC API, through tritonclient."""

import grpc
from tritonclient.grpc import aio as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from endoserve.arrays import Tensors
from endoserve.errors import ModelError
from endoserve.models.card import ModelCard
from endoserve.network.client_tls import ClientTls


class TritonConnection:
    """Calls the Triton replica at `address`, whose certificate must match `host`."""

    def __init__(self, host: str, address: str, tls: ClientTls | None) -> None:
        self._client = triton.InferenceServerClient(
            address,
            creds=tls.create_grpc_credentials() if tls else None,
            channel_args=[
                ("grpc.max_receive_message_length", -1),
                ("grpc.default_authority", host),
                ("grpc.enable_http_proxy", 0),
                ("grpc.use_local_subchannel_pool", 1),
            ],
        )

    async def infer(self, card: ModelCard, inputs: Tensors, timeout_s: float) -> Tensors:
        """Runs one model on the replica."""
        tensors = []
        for name, array in inputs.items():
            tensor = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            tensor.set_data_from_numpy(array)
            tensors.append(tensor)
        try:
            result = await self._client.infer(
                card.served_name,
                tensors,
                str(card.version),
                outputs=[triton.InferRequestedOutput(spec.name) for spec in card.outputs],
                client_timeout=timeout_s,
            )
            outputs = result.get_response().outputs
            return {output.name: result.as_numpy(output.name) for output in outputs}
        except InferenceServerException as error:
            if error.status() == str(grpc.StatusCode.DEADLINE_EXCEEDED):
                raise TimeoutError from None
            raise ModelError(f"model {card.name} failed in Triton ({error.status()})") from error
        except ValueError:
            raise ModelError(f"model {card.name} returned a malformed tensor") from None

    async def has_model(self, card: ModelCard) -> bool:
        """Returns whether the replica has the card's served name and version loaded."""
        try:
            return bool(await self._client.is_model_ready(card.served_name, str(card.version)))
        except InferenceServerException as error:
            if error.status() == str(grpc.StatusCode.NOT_FOUND):
                return False
            raise ModelError(f"Triton failed a probe ({error.status()})") from error

    async def close(self) -> None:
        """Closes the gRPC channel."""
        await self._client.close()
