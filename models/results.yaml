# What `firstrun reproduce` runs, and the source of every score in the docs (see docs/results.md).
# {data} is the folder that a row needs, and {out} is an empty one. Tolerances allow for other hardware.

robot2014-default:
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 333.5
      tolerance: 6

robot2014-photo:
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=photo
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 332.25
      tolerance: 6

robot2014-depth:
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model inputs=depth
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 187
      tolerance: 6

robot2014-organisers:
  needs: robot2014
  commands:
    - train robot2014 --data {data} --out {out}/model --config organisers
    - predict robot2014 --data {data} --checkpoint {out}/model --out {out}/runs
  figures:
    total:
      score: robot2014 {out}/runs/firstrun_run1.results --truth {data}/ConfigurationValidation.mat
      expected: 61.5
      tolerance: 6

plant2014-default:
  needs: plant2014
  commands:
    - train plant2014 --data {data}/train --out {out}/model
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.999
      tolerance: 0.009
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.998
      tolerance: 0.009

plant2014-scratch:
  needs: plant2014
  commands:
    - train plant2014 --data {data}/train --out {out}/model --config scratch
    - predict plant2014 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    observation score:
      score: plant2014 {out}/runs/firstrun_run1.run --truth {data}/testwithgroundtruthxml
      expected: 0.939
      tolerance: 0.03
    image score:
      score: plant2014 {out}/runs/firstrun_run1_image.run --truth {data}/testwithgroundtruthxml
      expected: 0.906
      tolerance: 0.03

robot2009-default:
  needs: robot2009
  commands:
    - train robot2009 --data {data}/train --out {out}/model
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 189.5
      tolerance: 6
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 179
      tolerance: 6

robot2009-validation:
  needs: robot2009
  commands:
    - train robot2009 --data {data}/train --out {out}/model --validation {data}/validation
    - predict robot2009 --data {data}/test --checkpoint {out}/model --out {out}/runs
  figures:
    obligatory:
      score: robot2009 {out}/runs/firstrun_run1.results --truth {data}/test_truth.txt
      expected: 186.5
      tolerance: 6
    optional:
      score: robot2009 {out}/runs/firstrun_run1_optional.results --truth {data}/test_truth.txt
      expected: 174.5
      tolerance: 6

adlt2018-zero-shot:
  needs: lifelog2018
  commands:
    - predict adlt2018 --data {data} --topics {data}/test/adlt_topics.xml --out {out}/runs
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.865
      tolerance: 0.02

adlt2018-trained:
  needs: lifelog2018
  commands:
    - train adlt2018 --data {data} --out {out}/model --topics {data}/dev/adlt_topics.xml --truth {data}/dev/adlt_gt.txt
    - predict adlt2018 --data {data} --checkpoint {out}/model --out {out}/runs --topics {data}/test/adlt_topics.xml
  figures:
    score:
      score: adlt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/adlt_gt.txt
      expected: 0.865
      tolerance: 0.02

lmrt2018-zero-shot:
  needs: lifelog2018
  commands:
    - predict lmrt2018 --data {data} --topics {data}/test/lmrt_topics.xml --out {out}/runs
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.928
      tolerance: 0.02

lmrt2018-trained:
  needs: lifelog2018
  commands:
    - train lmrt2018 --data {data} --out {out}/model --topics {data}/dev/lmrt_topics.xml --truth {data}/dev/lmrt_gt.txt
    - predict lmrt2018 --data {data} --checkpoint {out}/model --out {out}/runs --topics {data}/test/lmrt_topics.xml
  figures:
    F1@10:
      score: lmrt2018 {out}/runs/firstrun_run1.csv --truth {data}/test/lmrt_gt.txt
      expected: 0.928
      tolerance: 0.02

sem2015-tour:
  needs: sem2015/tour
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0.909
      tolerance: 0.001
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 12.7
      tolerance: 5
    cluster F1:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: f1
      expected: 1
      tolerance: 0.02

sem2015-concert:
  needs: sem2015/concert
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 0.857
      tolerance: 0.001
    largest error in seconds:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: max_error
      expected: 0.0
      tolerance: 0.001
    cluster F1:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      metric: f1
      expected: 1
      tolerance: 0.02

sem2015-cameras:
  needs: sem2015/cameras
  commands:
    - predict sem2015 --data {data}/galleries --out {out}/runs
  figures:
    precision:
      score: sem2015 {out}/runs/firstrun_run1_offsets.txt --truth {data}/truth
      expected: 1
      tolerance: 0.001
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

demo-robot2014:
  commands:
    - demo robot2014 --out {out}
  figures:
    total:
      score: robot2014 {out}/robot2014/runs/firstrun_run1.results --truth {out}/robot2014/data
      expected: 69.5
      tolerance: 4

demo-sem2015:
  commands:
    - demo sem2015 --out {out}
  figures:
    largest error in seconds:
      score: sem2015 {out}/sem2015/runs/firstrun_run1_offsets.txt --truth {out}/sem2015/data/truth
      metric: max_error
      expected: 0.667
      tolerance: 0.01
