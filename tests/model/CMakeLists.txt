# Exhaustive searches of the Spin model, which docs/guarantees.md describes.

# add_model_test(NAME OUTCOME DEFINITION...), with an outcome that check.sh knows.
function(add_model_test name outcome)
  list(TRANSFORM ARGN PREPEND -D OUTPUT_VARIABLE definitions)
  add_test(NAME model_${name}
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${outcome} ${definitions})
  # One at a time, since a search takes up to 1.1 GiB.
  set_tests_properties(model_${name} PROPERTIES
    LABELS model SKIP_RETURN_CODE 77 RESOURCE_LOCK model TIMEOUT 400)
endfunction()

add_model_test(full_ring nothing FULL_RING)
add_model_test(short_ring nothing SHORT_RING)
add_model_test(one_line nothing ONE_LINE)
add_model_test(two_lines nothing TWO_LINES)
add_model_test(one_line_ends no-cycle ONE_LINE)

# That the searches above could fail.
add_model_test(ring_does_fill full-ring FULL_RING RING_NEVER_FULL)
add_model_test(reap_only_own deadlock FULL_RING REAP_ONLY_OWN)
add_model_test(check_then_pin stale-read ONE_LINE CHECK_THEN_PIN)
add_model_test(ignore_version stale-read TWO_LINES IGNORE_VERSION)
add_model_test(evict_while_writing stale-read TWO_LINES EVICT_WHILE_WRITING)

# What drives add, each in a small model of its own.
add_model_test(steps nothing CREDITS=2)
add_model_test(steps_short_ring nothing CREDITS=1)
add_model_test(steps_without_locks stale-read CREDITS=2 NO_BLOCK_LOCKS)
add_model_test(doorbell nothing)
add_model_test(doorbell_unannounced lost-doorbell RING_UNANNOUNCED)
add_model_test(doorbell_opened_once lost-doorbell OPEN_ONCE)
set_tests_properties(model_steps model_steps_short_ring model_steps_without_locks
  PROPERTIES ENVIRONMENT MODEL=steps.pml)
set_tests_properties(model_doorbell model_doorbell_unannounced model_doorbell_opened_once
  PROPERTIES ENVIRONMENT MODEL=doorbell.pml)
