# What `firstrun reproduce` runs, and the source of every score in the docs (see docs/results.md).
# {data} is the folder that a row needs, and {out} is an empty one. Tolerances allow for other hardware.

clef2011-default:
  developed: "yes"
  needs: clef2011
  commands:
    - train plant2011 --data {data} --out {out}/model
    - predict plant2011 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    mean:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      expected: 0.873
      tolerance: 0.02
      maximum: 1
    scan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: scan
      expected: 0.975
      tolerance: 0.04
      maximum: 1
    pseudoscan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: pseudoscan
      expected: 0.814
      tolerance: 0.04
      maximum: 1
    photograph:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: photograph
      expected: 0.828
      tolerance: 0.04
      maximum: 1

clef2011-plain:
  developed: "yes"
  needs: clef2011
  commands:
    - train plant2011 --data {data} --out {out}/model --config plain
    - predict plant2011 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    mean:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      expected: 0.853
      tolerance: 0.02
      maximum: 1
    scan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: scan
      expected: 0.954
      tolerance: 0.04
      maximum: 1
    pseudoscan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: pseudoscan
      expected: 0.774
      tolerance: 0.04
      maximum: 1
    photograph:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: photograph
      expected: 0.829
      tolerance: 0.04
      maximum: 1

clef2011-large:
  developed: "yes"
  needs: clef2011
  commands:
    - train plant2011 --data {data} --out {out}/model --config large
    - predict plant2011 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    mean:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      expected: 0.931
      tolerance: 0.02
      maximum: 1
    scan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: scan
      expected: 0.986
      tolerance: 0.04
      maximum: 1
    pseudoscan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: pseudoscan
      expected: 0.899
      tolerance: 0.04
      maximum: 1
    photograph:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: photograph
      expected: 0.907
      tolerance: 0.04
      maximum: 1

clef2011-scratch:
  developed: "yes"
  needs: clef2011
  commands:
    - train plant2011 --data {data} --out {out}/model --config scratch
    - predict plant2011 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    mean:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      expected: 0.553
      tolerance: 0.02
      maximum: 1
    scan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: scan
      expected: 0.712
      tolerance: 0.04
      maximum: 1
    pseudoscan:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: pseudoscan
      expected: 0.571
      tolerance: 0.04
      maximum: 1
    photograph:
      score: plant2011 {out}/runs/firstrun_run1.txt --truth {data}
      metric: photograph
      expected: 0.376
      tolerance: 0.04
      maximum: 1

leaves-default:
  developed: "yes"
  needs: leaves
  commands:
    - train plant2014 --data {data}/train --out {out}/model
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.917
      tolerance: 0.015
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.9
      tolerance: 0.015
      maximum: 1

leaves-plain:
  developed: "yes"
  needs: leaves
  commands:
    - train plant2014 --data {data}/train --out {out}/model --config plain
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.853
      tolerance: 0.015
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.845
      tolerance: 0.015
      maximum: 1

leaves-small-frozen:
  developed: "yes"
  needs: leaves
  commands:
    - train plant2014 --data {data}/train --out {out}/model image_size=112
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.828
      tolerance: 0.015
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.803
      tolerance: 0.015
      maximum: 1

leaves-small-finetune:
  developed: "yes"
  needs: leaves
  commands:
    - train plant2014 --data {data}/train --out {out}/model --config finetune backbone=hf:facebook/dinov2-small image_size=112 epochs=8 tta=1 refit=false
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.861
      tolerance: 0.03
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.837
      tolerance: 0.03
      maximum: 1

walk-default:
  developed: "yes"
  needs: walk
  commands:
    - train robot2009 --data {data}/train --out {out}/model
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 81.5
      tolerance: 6
      maximum: 104
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 90.5
      tolerance: 6
      maximum: 104

walk-plain:
  developed: "yes"
  needs: walk
  commands:
    - train robot2009 --data {data}/train --out {out}/model --config plain
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 72.5
      tolerance: 6
      maximum: 104
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 72.5
      tolerance: 6
      maximum: 104

wearable-default:
  developed: "yes"
  needs: wearable
  commands:
    - predict lmrt2018 --data {data} --topics {data}/test/lmrt_topics.xml --out {out}/runs
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.821
      tolerance: 0.02
      maximum: 1

wearable-plain:
  developed: "yes"
  needs: wearable
  commands:
    - predict lmrt2018 --data {data} --topics {data}/test/lmrt_topics.xml --out {out}/runs --config plain
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.735
      tolerance: 0.02
      maximum: 1

activities-default:
  developed: "yes"
  needs: activities
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.732
      tolerance: 0.02
      maximum: 1

activities-plain:
  developed: "yes"
  needs: activities
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs --config plain
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.51
      tolerance: 0.02
      maximum: 1

daylong-default:
  developed: "yes"
  needs: daylong
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.835
      tolerance: 0.02
      maximum: 1
    minutes:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      metric: minutes_score
      expected: 0.881
      tolerance: 0.03
      maximum: 1

daylong-plain:
  developed: "yes"
  needs: daylong
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs --config plain
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.48
      tolerance: 0.02
      maximum: 1
    minutes:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      metric: minutes_score
      expected: 0.157
      tolerance: 0.03
      maximum: 1

logged-default:
  developed: "yes"
  needs: logged
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.712
      tolerance: 0.02
      maximum: 1
    minutes:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      metric: minutes_score
      expected: 0.671
      tolerance: 0.03
      maximum: 1

events-trip-default:
  developed: "yes"
  needs: events/trip
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 535
      tolerance: 60

events-trip-plain:
  developed: "yes"
  needs: events/trip
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs --config plain
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 535
      tolerance: 60

events-town-default:
  developed: "yes"
  needs: events/town
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 182
      tolerance: 60

events-town-plain:
  developed: "yes"
  needs: events/town
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs --config plain
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 1119
      tolerance: 60

events-streams-default:
  developed: "yes"
  needs: events/streams
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0
      tolerance: 0.001
      maximum: 1

events-streams-plain:
  developed: "yes"
  needs: events/streams
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs --config plain
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 96206
      tolerance: 60

kinect-default:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 716
      tolerance: 15
      maximum: 1014
    rooms:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      metric: rooms
      expected: 268
      tolerance: 8
      maximum: 314
    objects:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      metric: objects
      expected: 448
      tolerance: 12
      maximum: 700

kinect-fast:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model --config fast
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 676.75
      tolerance: 15
      maximum: 1014

kinect-plain:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model --config plain
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 606.75
      tolerance: 15
      maximum: 1014
    rooms:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      metric: rooms
      expected: 260
      tolerance: 8
      maximum: 314
    objects:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      metric: objects
      expected: 346.75
      tolerance: 12
      maximum: 700

kinect-light-both:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 2 degrade=dark:0.1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 3 degrade=dark:0.05
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 4 degrade=dark:0.02
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 5 degrade=glare:8
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 6 degrade=blur:0.02
  figures:
    in the light:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 716
      tolerance: 20
    at 10%:
      score: robot2014 {out}/runs/firstrun_run2.results --truth {data}/ConfigurationValidation.mat
      expected: 563.75
      tolerance: 20
    at 5%:
      score: robot2014 {out}/runs/firstrun_run3.results --truth {data}/ConfigurationValidation.mat
      expected: 331
      tolerance: 20
    at 2%:
      score: robot2014 {out}/runs/firstrun_run4.results --truth {data}/ConfigurationValidation.mat
      expected: 219.25
      tolerance: 20
    glare:
      score: robot2014 {out}/runs/firstrun_run5.results --truth {data}/ConfigurationValidation.mat
      expected: 296.5
      tolerance: 20
    blur:
      score: robot2014 {out}/runs/firstrun_run6.results --truth {data}/ConfigurationValidation.mat
      expected: 249.75
      tolerance: 20

kinect-light-photo:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=photo
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 2 degrade=dark:0.1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 3 degrade=dark:0.05
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 4 degrade=dark:0.02
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 5 degrade=glare:8
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 6 degrade=blur:0.02
  figures:
    in the light:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 716
      tolerance: 20
    at 10%:
      score: robot2014 {out}/runs/firstrun_run2.results --truth {data}/ConfigurationValidation.mat
      expected: 556.25
      tolerance: 20
    at 5%:
      score: robot2014 {out}/runs/firstrun_run3.results --truth {data}/ConfigurationValidation.mat
      expected: 243.5
      tolerance: 20
    at 2%:
      score: robot2014 {out}/runs/firstrun_run4.results --truth {data}/ConfigurationValidation.mat
      expected: 31.5
      tolerance: 20
    glare:
      score: robot2014 {out}/runs/firstrun_run5.results --truth {data}/ConfigurationValidation.mat
      expected: 195.75
      tolerance: 20
    blur:
      score: robot2014 {out}/runs/firstrun_run6.results --truth {data}/ConfigurationValidation.mat
      expected: 58.75
      tolerance: 20

kinect-light-depth:
  developed: "yes"
  needs: kinect
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=depth
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs --run 1
  figures:
    in the light:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 220.75
      tolerance: 20

robot2014-default:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 344
      tolerance: 6
      maximum: 435

robot2014-plain:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model --config plain
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 315.25
      tolerance: 6
      maximum: 435

robot2014-photo:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=photo
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 344.25
      tolerance: 6
      maximum: 435

robot2014-depth:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=depth
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 201.25
      tolerance: 6
      maximum: 435

robot2014-organisers:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model --config organisers
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 61.5
      tolerance: 6
      maximum: 435

robot2014-small-frozen:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model backbone=hf:facebook/dinov2-small image_size=112 inputs=photo tta=1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 297.5
      tolerance: 6
      maximum: 435

robot2014-small-finetune:
  developed: "yes"
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model --config finetune backbone=hf:facebook/dinov2-small image_size=112 inputs=photo tta=1
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 294
      tolerance: 15
      maximum: 435

plant2014-default:
  developed: "yes"
  needs: plant2014
  commands:
    - train plant2014 --data {data}/train --out {out}/model
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.995
      tolerance: 0.009
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.991
      tolerance: 0.009
      maximum: 1

plant2014-scratch:
  developed: "yes"
  needs: plant2014
  commands:
    - train plant2014 --data {data}/train --out {out}/model --config scratch
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.92
      tolerance: 0.03
      maximum: 1
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.875
      tolerance: 0.03
      maximum: 1

plant2025-default:
  developed: "no"
  needs: plant2025
  commands:
    - train plant2025 --data {data}/train --out {out}/model
    - predict plant2025 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    F1:
      score: plant2025 {out}/runs/firstrun_run1.csv --truth {data}/truth.csv
      expected: 0.902
      tolerance: 0.03
      maximum: 1

plant2025-plain:
  developed: "no"
  needs: plant2025
  commands:
    - train plant2025 --data {data}/train --out {out}/model --config plain
    - predict plant2025 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    F1:
      score: plant2025 {out}/runs/firstrun_run1.csv --truth {data}/truth.csv
      expected: 0.342
      tolerance: 0.03
      maximum: 1

robot2009-default:
  developed: "yes"
  needs: robot2009
  commands:
    - train robot2009 --data {data}/train --out {out}/model
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 194
      tolerance: 6
      maximum: 239
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 191
      tolerance: 6
      maximum: 239

robot2009-plain:
  developed: "yes"
  needs: robot2009
  commands:
    - train robot2009 --data {data}/train --out {out}/model --config plain
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 155
      tolerance: 6
      maximum: 239
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 155
      tolerance: 6
      maximum: 239

robot2009-validation:
  developed: "yes"
  needs: robot2009
  commands:
    - train robot2009 --data {data}/train --out {out}/model --validation {data}/validation
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 192.5
      tolerance: 6
      maximum: 239
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 186.5
      tolerance: 6
      maximum: 239

adlt2018-zero-shot:
  developed: "yes"
  needs: lifelog2018
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.698
      tolerance: 0.02
      maximum: 1

adlt2018-plain:
  developed: "yes"
  needs: lifelog2018
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs --config plain
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.155
      tolerance: 0.02
      maximum: 1

lmrt2018-zero-shot:
  developed: "yes"
  needs: lifelog2018
  commands:
    - predict lmrt2018 --data {data} --topics {data}/test/lmrt_topics.xml --out {out}/runs
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.89
      tolerance: 0.02
      maximum: 1

lmrt2018-plain:
  developed: "yes"
  needs: lifelog2018
  commands:
    - predict lmrt2018 --data {data} --topics {data}/test/lmrt_topics.xml --out {out}/runs --config plain
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.658
      tolerance: 0.02
      maximum: 1

sem2015-tour:
  developed: "yes"
  needs: sem2015/tour
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0.909
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 12.745
      tolerance: 5
    cluster F1:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: f1
      expected: 1
      tolerance: 0.02
      maximum: 1

sem2015-concert:
  developed: "yes"
  needs: sem2015/concert
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0.857
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 0
      tolerance: 0.001
    cluster F1:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: f1
      expected: 1
      tolerance: 0.02
      maximum: 1

sem2015-cameras:
  developed: "yes"
  needs: sem2015/cameras
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
      maximum: 1
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 0.007
      tolerance: 0.05
    cluster F1:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: f1
      expected: 1
      tolerance: 0.02
      maximum: 1

demo-robot2014:
  developed: "yes"
  commands:
    - demo robot2014 --out {out}
  figures:
    total:
      score: robot2014 {out}/robot2014/runs/firstrun_run1.results --truth {out}/robot2014/data
      expected: 74.25
      tolerance: 4

demo-sem2015:
  developed: "yes"
  commands:
    - demo sem2015 --out {out}
  figures:
    largest error in seconds:
      score: sem2015 {out}/sem2015/runs/firstrun_run1_offsets.txt --truth {out}/sem2015/data/truth
      metric: max_error
      expected: 0.665
      tolerance: 0.01
