shoal_library(engine
  SOURCES bucket.cpp channel.cpp coordinator.cpp decoding.cpp frontend.cpp load_progress.cpp logit_rules.cpp
          loop_detector.cpp opened_model.cpp page_pool.cpp prompt_lookup.cpp reply.cpp request_json.cpp
          request_keys.cpp result_json.cpp sampler.cpp scheduler.cpp session.cpp state_pool.cpp token_choice.cpp
          validation.cpp weight_watch.cpp wire.cpp worker.cpp
  PUBLIC shoal_cluster shoal_models
  PRIVATE shoal_image Threads::Threads)
