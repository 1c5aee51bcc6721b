#include "factory.h"

#include "instance.h"
#include "request.h"

TRITONBACKEND_ResponseFactory::TRITONBACKEND_ResponseFactory(TRITONBACKEND_ModelInstance& instance,
                                                             uint64_t handle)
    : handle(handle),
      instance(&instance),
      decoupled_(instance.decoupled),
      stateful_(!instance.states.empty()) {}

void TRITONBACKEND_ResponseFactory::drop() noexcept {
  if (holds_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  // Nobody can answer any more, and in Triton the caller would wait for ever.
  if (!finished()) {
    if (decoupled_ || held_) {
      send(nullptr, true);
    } else {
      abort(*neso::OwnedError(
          neso::fail(TRITONSERVER_ERROR_INTERNAL,
                     "the backend released the request without sending a response")));
    }
  }
  delete this;
}

neso::Error* TRITONBACKEND_ResponseFactory::send(neso::OwnedResponse response,
                                                 bool final) noexcept {
  const std::lock_guard lock(sending_);
  if (finished())
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "the request has had its final response already");
  if (!decoupled_) response = only_response(std::move(response));
  if (final) finished_ = true;
  // A backend may update a state after its final response, until it releases the request.
  if (final ? stateful_ && !settled_ : !decoupled_) {
    held_ = std::move(response);
  } else if (response || final) {
    pass_on(std::move(response), final);
  }
  return nullptr;
}

// Chooses between a response and the one that is held, for a caller that takes only one.
neso::OwnedResponse TRITONBACKEND_ResponseFactory::only_response(neso::OwnedResponse response) {
  neso::OwnedResponse earlier = std::move(held_);
  if (!earlier) return response;
  if (earlier->error || !response || response->empty()) return earlier;
  if (!response->error && !earlier->empty()) {
    response->error.reset(
        neso::fail(TRITONSERVER_ERROR_INTERNAL,
                   "the backend sent more than one response to a request; set "
                   "model_transaction_policy { decoupled: true } in the model's configuration"));
  }
  return response;
}

void TRITONBACKEND_ResponseFactory::pass_on(neso::OwnedResponse response, bool final) {
  if (final && states) {
    if (!response) response.reset(new TRITONBACKEND_Response);
    response->states = std::move(states);
  }
  neso_event event{};
  event.handle = handle;
  if (response) event = response->describe(handle);
  if (final) event.flags |= NESO_FINAL;
  // First, so that whoever has the answer finds it counted.
  if (final && reports > 0) neso::go.responded(nullptr, 1);
  neso::Execution::post(instance, event, std::move(response));
}

void TRITONBACKEND_ResponseFactory::settle_states() noexcept {
  if (!stateful_) return;
  const std::lock_guard lock(sending_);
  settled_ = true;
  if (finished()) pass_on(std::move(held_), true);
}

bool TRITONBACKEND_ResponseFactory::abort(const neso::Error& error) noexcept {
  neso::OwnedResponse response(new TRITONBACKEND_Response);
  response->error.reset(neso::clone(&error));
  return !neso::OwnedError(send(std::move(response), true));
}

bool TRITONBACKEND_ResponseFactory::cancelled() {
  if (!cancelled_ && !finished() && neso::go.cancelled(handle)) cancelled_ = true;
  return cancelled_;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseFactoryNew(TRITONBACKEND_ResponseFactory** factory,
                                                     TRITONBACKEND_Request* request) {
  request->retain();
  *factory = request;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseFactoryDelete(TRITONBACKEND_ResponseFactory* factory) {
  if (factory) factory->drop();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseFactoryIsCancelled(TRITONBACKEND_ResponseFactory* factory,
                                                             bool* cancelled) {
  *cancelled = factory->cancelled();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ResponseFactorySendFlags(TRITONBACKEND_ResponseFactory* factory,
                                                           uint32_t flags) {
  return factory->send(nullptr, flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL);
}
